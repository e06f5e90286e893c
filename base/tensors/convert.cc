#include "base/tensors/convert.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iomanip>
#include <limits>
#include <type_traits>

#include "base/support/error.h"
#include "base/tensors/storage_types.h"

namespace partita {
namespace {

// Holds every value of every type exactly.
using Exact = long double;
static_assert(std::numeric_limits<Exact>::digits >= 64);

template <class Wide>
void widen(DType type, const void* from, int64_t first, int64_t count, Wide* values) {
  visitStorageType(type, [&]<class T>(T) {
    const auto* bytes = static_cast<const unsigned char*>(from) + first * sizeof(T);
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (std::is_same_v<T, bool>) {
        values[i] = bytes[i] != 0;
      } else {
        T value;
        std::memcpy(&value, bytes + i * sizeof(T), sizeof(T));
        values[i] = static_cast<std::conditional_t<kIsNarrowFloat<T>, float, T>>(value);
      }
    }
  });
}

template <class T, class Wide>
bool fits(Wide value) {
  if constexpr (std::is_integral_v<T>) {
    return value >= Exact{std::numeric_limits<T>::min()} &&
           value <= Exact{std::numeric_limits<T>::max()} &&
           static_cast<Wide>(static_cast<T>(value)) == value;
  } else if constexpr (std::is_same_v<T, Float16>) {
    return !(std::abs(static_cast<float>(value)) >= 65520) || std::isinf(value);
  } else if constexpr (sizeof(T) == 1) {
    return !(std::abs(value) > T::kLargest);
  } else {
    static_assert(!kIsNarrowFloat<T> || std::is_same_v<T, BFloat16>, "give this type's range");
    return std::is_same_v<T, double> || !std::isinf(static_cast<float>(value)) || std::isinf(value);
  }
}

// Returns how many leading values fit.
template <class Wide>
int64_t narrow(const Wide* values, DType type, void* to, int64_t first, int64_t count) {
  int64_t fitting = 0;
  visitStorageType(type, [&]<class T>(T) {
    auto* bytes = static_cast<unsigned char*>(to) + first * sizeof(T);
    fitting = std::find_if_not(values, values + count, [](Wide x) { return fits<T>(x); }) - values;
    for (int64_t i = 0; i < count; ++i) {
      const bool isDefined = !std::is_integral_v<T> || fits<T>(values[i]);
      const T value(
          static_cast<std::conditional_t<kIsNarrowFloat<T>, float, T>>(isDefined ? values[i] : 0));
      std::memcpy(bytes + i * sizeof(T), &value, sizeof(T));
    }
  });
  return fitting;
}

template <class Wide>
std::optional<int64_t> convertThrough(DType fromType, const void* from, DType toType, void* to,
                                      int64_t count) {
  constexpr int64_t kBlock = 1024;
  Wide values[kBlock];
  std::optional<int64_t> misfit;
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t size = std::min(kBlock, count - first);
    widen(fromType, from, first, size, values);
    const int64_t fitting = narrow(values, toType, to, first, size);
    if (fitting < size && !misfit) misfit = first + fitting;
  }
  return misfit;
}

}  // namespace

std::optional<int64_t> convertElements(DType fromType, const void* from, DType toType, void* to,
                                       int64_t count) {
  // A file's bools may be any bytes, and kernels count on 0 and 1.
  if (fromType == toType && fromType != DType::Bool) {
    if (count > 0) std::memcpy(to, from, count * byteWidth(toType));
    return std::nullopt;
  }
  if (isFloat(fromType) && fromType != DType::F64) {
    return convertThrough<float>(fromType, from, toType, to, count);
  }
  return convertThrough<Exact>(fromType, from, toType, to, count);
}

std::string elementToString(DType type, const void* elements, int64_t index) {
  Exact value = 0;
  widen(type, elements, index, 1, &value);
  return concat(std::setprecision(isFloat(type) ? 7 : 20), value);
}

}  // namespace partita

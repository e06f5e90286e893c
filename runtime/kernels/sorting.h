#pragma once

#include "base/layout/dtype.h"
#include "runtime/kernels/math.h"

namespace partita::kernels {

// out[rows, count] gets the places of the first values of in[rows, width], once each row is in
// order. NaN is above every number, and equal values keep their order. The scratch holds two
// int32_t for each value.
struct Sorting {
  DType type = DType::F32;
  int64_t rows = 1, width = 1, count = 1;
  bool isAscending = false;
};

// An unsigned integer that ascends in the order that is asked for.
template <class T>
PARTITA_INLINE auto sortKey(T value, bool isAscending) {
  using Key = std::conditional_t<sizeof(T) == sizeof(uint64_t), uint64_t, uint32_t>;
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  Key key = 0;
  if constexpr (std::is_integral_v<T>) {
    key = static_cast<Key>(value) ^ kSign;
  } else {
    const auto real = static_cast<float>(value);
    const Key size = __builtin_bit_cast(Key, real) & ~kSign;
    key = isNan(real) ? ~Key{0} : real < 0 ? kSign - size : kSign + size;
  }
  return isAscending ? key : ~key;
}

// Defined by the CPU runtime.
void sortOnCpu(const Sorting& problem, const void* in, int64_t* out, int32_t* scratch);

}  // namespace partita::kernels

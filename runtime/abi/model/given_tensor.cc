#include "runtime/abi/model/given_tensor.h"

#include "base/support/enum_values.h"
#include "base/support/error.h"
#include "base/support/text.h"

namespace partita::runtime {

DType checkGivenTensor(const std::string& name, int64_t type, const Shape& shape,
                       std::span<const std::byte> bytes) {
  if (type < 0 || type >= std::ssize(kValuesOf<DType>)) {
    refuse("tensor ", printable(name), ": ", type, " is no element type");
  }
  const auto dtype = static_cast<DType>(type);
  int64_t needed = byteWidth(dtype);
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(needed, size, &needed)) {
      refuse("tensor ", printable(name), ": ", toString(shape), " is no shape");
    }
  }
  if (needed != std::ssize(bytes)) {
    refuse("tensor ", printable(name), ": ", nameOf(dtype), toString(shape), " takes ", needed,
           " bytes, but ", bytes.size(), " are given");
  }
  return dtype;
}

HostTensor copyGivenTensor(std::string name, int64_t type, Shape shape,
                           std::span<const std::byte> bytes) {
  const DType dtype = checkGivenTensor(name, type, shape, bytes);
  return {std::move(name), dtype, std::move(shape), {bytes.begin(), bytes.end()}};
}

}  // namespace partita::runtime

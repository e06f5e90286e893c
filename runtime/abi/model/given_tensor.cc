#include "runtime/abi/model/given_tensor.h"

#include <set>

#include "base/support/enum_values.h"
#include "base/support/error.h"
#include "base/support/text.h"

namespace partita::runtime {

LentTensor lendGivenTensor(const PartitaTensor& given) {
  std::string name(given.name.data, given.name.data + given.name.size);
  const int64_t type = given.type;
  Shape shape(given.shape, given.shape + given.rank);
  const std::span bytes(static_cast<const std::byte*>(given.data), given.bytes);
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
  return {std::move(name), dtype, std::move(shape), bytes};
}

void checkNamesDiffer(const std::vector<LentTensor>& tensors) {
  std::set<std::string_view> names;
  for (const LentTensor& tensor : tensors) {
    if (names.insert(tensor.name).second) continue;
    refuse("tensor ", printable(tensor.name), " is given twice");
  }
}

}  // namespace partita::runtime

#include "runtime/core/weights/read_as.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "base/tensors/convert.h"

namespace partita::runtime {

std::vector<std::byte> readAs(DType type, const std::string& name, const TypedSource& source,
                              Range part) {
  std::vector<std::byte> raw(part.size() * byteWidth(source.type));
  if (part.size() > 0) source.read(part.begin, part.size(), raw.data());
  if (type == source.type) return raw;
  std::vector<std::byte> values(part.size() * byteWidth(type));
  if (const auto at = convertElements(source.type, raw.data(), type, values.data(), part.size())) {
    refuse("weight ", printable(name), " holds ", elementToString(source.type, raw.data(), *at),
           ", which does not fit in ", nameOf(type));
  }
  return values;
}

}  // namespace partita::runtime

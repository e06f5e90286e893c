#pragma once

#include <vector>

#include "runtime/core/weights/weights.h"

namespace partita::runtime {

// Some of a source's elements, in `type`. It refuses a value that does not fit, by the weight's
// name.
std::vector<std::byte> readAs(DType type, const std::string& name, const TypedSource& source,
                              Range part);

}  // namespace partita::runtime

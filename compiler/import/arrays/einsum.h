#pragma once

#include "compiler/import/arrays/array.h"

namespace partita::arrays {

// numpy.einsum. Operands are multiplied from the left, or as the pairs of numbers in `path` say:
// each takes two operands from the list, and appends their product.
Array einsum(std::string equation, const std::vector<Array>& operands, const Dims& path = {});

}  // namespace partita::arrays

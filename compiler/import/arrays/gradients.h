#pragma once

#include "compiler/import/arrays/array.h"

namespace partita::arrays {

// The gradient of `x`, given that of function(x). For the backward ops that a model calls itself.
Array gradientOf(llvm::function_ref<Array(const Array&)> function, const Array& x,
                 const Array& upstream);

}  // namespace partita::arrays

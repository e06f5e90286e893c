#pragma once

#include "compiler/import/arrays/array.h"

namespace partita::arrays {

// The gradient that `x` gets from `upstream`, which is that of `result`. Each op between the two
// must need only its operands and its result for its own gradient.
Array pullBack(const Array& result, const Array& upstream, const Array& x);

}  // namespace partita::arrays

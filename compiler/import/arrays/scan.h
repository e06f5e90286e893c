#pragma once

// Running results of an associative function. Sums have an op of their own.

#include "compiler/import/arrays/array.h"

namespace partita::arrays {

using Arrays = std::vector<Array>;
template <class T>
using Join = llvm::function_ref<T(const T& earlier, const T& later)>;

Array scan(const Array& x, int64_t dim, Join<Array> join);
// The arrays have one shape, and hold the parts of each element.
Arrays scanTogether(Arrays running, int64_t dim, Join<Arrays> join);

}  // namespace partita::arrays

#pragma once

#include "ir/dialect/dialect.h"

namespace partita::passes {

// The layout that an op of a planned graph computes a result in, which may be partial, and the
// one that the result is held in.
Layout ownLayoutOf(mlir::Operation* op, size_t result = 0);
Layout restingLayoutOf(mlir::Operation* op, size_t result = 0);

}  // namespace partita::passes

#pragma once

// Whether a program may run more rows than it was compiled for a batch at a time, or pad fewer. The
// normalised graph cannot always tell: it has no dimension of size 1, and sizes are plain numbers.

#include <functional>

#include "ir/dialect/dialect.h"

namespace partita {

// Whether an imported graph of one row sums, normalises or multiplies along that row's dimension.
bool combinesItsOnlyRow(mlir::ModuleOp imported);

// Whether two normalised graphs of one model, with different counts of rows, both treat each row
// alone and in the same way.
bool treatRowsAlike(mlir::ModuleOp first, mlir::ModuleOp second);

}  // namespace partita

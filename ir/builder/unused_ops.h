#pragma once

#include "ir/dialect/dialect.h"

namespace partita::ir {

// Erases the ops whose results nothing reads. Inputs stay.
void eraseUnusedOps(mlir::ModuleOp graph);

}  // namespace partita::ir

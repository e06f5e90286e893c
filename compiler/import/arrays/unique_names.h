#pragma once

#include "ir/dialect/dialect.h"

namespace partita::arrays {

// Numbers the ops that share a name, and likewise the parameters. Of several, the first that is in
// `favoured` keeps it.
void makeNamesUnique(mlir::ModuleOp graph, const llvm::DenseSet<mlir::Operation*>& favoured);

}  // namespace partita::arrays

#pragma once

// The phase's passes, in the order that they run. Each has a file of its own.

#include "ir/dialect/dialect.h"

namespace partita::passes {

// Refuses a mesh, a strategy or a held layout that cannot be run, and a partitioned graph.
void checkPlan(mlir::ModuleOp graph);

void decompose(ir::CompositeOp op);
void decomposeComposites(mlir::ModuleOp graph);
void insertReshards(mlir::ModuleOp graph);
void lowerReshards(mlir::ModuleOp graph);
void verifyCollectives(mlir::ModuleOp graph);

}  // namespace partita::passes

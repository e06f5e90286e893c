#pragma once

// What the backward pass does, as the planner and the differentiator both need to know it.

#include "base/program/training.h"
#include "passes/partition/layouts.h"

namespace partita::passes {

// The floats that depend on a trained parameter (or, with `ofInputs`, on an input of the model).
llvm::DenseSet<mlir::Value> findActiveValues(mlir::ModuleOp graph, bool ofInputs);
// One flag for each operand.
std::vector<bool> activeOperands(mlir::Operation* op, const llvm::DenseSet<mlir::Value>& active);

// Whether the backward pass computes the op's result again, from its operands, if it needs it.
// `none` does so for gates, `selective` for all cheap ops, and `full` for everything within a
// repeated block too.
bool isRecomputed(mlir::Operation* op, Recompute recompute);

// A value is saved as it is held. If a reader gathers it, the backward pass gathers it again.
bool isGatheredAgain(const Mesh& mesh, const Shape& shape, const Layout& held, const Layout& read);

}  // namespace partita::passes

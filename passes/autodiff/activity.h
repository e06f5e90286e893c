#pragma once

// What the backward pass does, as the planner and the differentiator both need to know it.

#include "base/program/training.h"
#include "passes/partition/layouts.h"

namespace partita::passes {

// After the name of an op or a source, it names what the backward pass does for that.
constexpr llvm::StringLiteral kGradientSuffix = "/gradient";

// The floats that depend on a trained parameter (or, with `ofInputs`, on an input of the model).
llvm::DenseSet<mlir::Value> findActiveValues(mlir::ModuleOp graph, bool ofInputs);
// One flag for each operand.
std::vector<bool> activeOperands(mlir::Operation* op, const llvm::DenseSet<mlir::Value>& active);

// Whether the backward pass computes the op's result again, from its operands, if it needs it.
// `none` does so for gates, `selective` for all cheap ops, and `full` for everything within a
// repeated block too. `selective` also remakes a result that `isRouted` (ir::RoutedValues), whose
// room is many times its rows. Choices of experts are always saved, and logits that `isRemade`
// never.
bool isRecomputed(mlir::Operation* op, Recompute recompute, bool isRouted);

// A value is saved as it is held. If a reader gathers it, the backward pass gathers it again.
bool isGatheredAgain(const Mesh& mesh, const Shape& shape, const Layout& held, const Layout& read);

// Whether a part of a gradient is the sum over a broadcast, and so moves between ranks in f32.
bool isSumOfBroadcast(mlir::Value part);

// Whether a parameter's gradient is added up over the microbatches as it is made, and moved once a
// step. Even then a part that is larger than the parameter's slice moves at once.
bool gradientWaits(bool loops, const TrainingJob& job);

}  // namespace partita::passes

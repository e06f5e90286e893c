#pragma once

// Rewrites of one op at a time.

#include "mlir/IR/PatternMatch.h"

#include "ir/dialect/dialect.h"

namespace partita::passes {

template <class Op>
using Rewrite = llvm::function_ref<mlir::LogicalResult(Op, mlir::PatternRewriter&)>;

// Offers the pattern each op once, in order, and says whether it rewrote any. It may throw, as a
// pass may.
bool applyToAll(mlir::ModuleOp graph, Rewrite<mlir::Operation*> pattern);

template <class Op>
bool applyTo(mlir::ModuleOp graph, Rewrite<Op> pattern) {
  return applyToAll(graph, [&](mlir::Operation* op, mlir::PatternRewriter& rewriter) {
    return llvm::isa<Op>(op) ? pattern(llvm::cast<Op>(op), rewriter) : mlir::failure();
  });
}

// Replaces the op by primitives that have its name, its strategy and its held layout.
mlir::LogicalResult decompose(ir::CompositeOp op, mlir::PatternRewriter& rewriter);

}  // namespace partita::passes

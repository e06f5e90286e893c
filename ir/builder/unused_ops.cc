#include "ir/builder/unused_ops.h"

namespace partita::ir {

namespace {

// Users give every input, and a step may set a statistic that it never reads.
bool isKeptUnread(mlir::Operation* op) {
  auto parameter = llvm::dyn_cast<ParameterOp>(op);
  return parameter ? parameter.getRole() == WeightRole::Statistic : llvm::isa<InputOp>(op);
}

}  // namespace

void eraseUnusedOps(mlir::ModuleOp graph) {
  for (mlir::Operation& op : llvm::make_early_inc_range(llvm::reverse(bodyOf(graph)))) {
    if (op.getNumResults() > 0 && op.use_empty() && !isKeptUnread(&op)) op.erase();
  }
}

}  // namespace partita::ir

#include "ir/builder/unused_ops.h"

namespace partita::ir {

void eraseUnusedOps(mlir::ModuleOp graph) {
  for (mlir::Operation& op : llvm::make_early_inc_range(llvm::reverse(bodyOf(graph)))) {
    if (op.getNumResults() > 0 && op.use_empty() && !llvm::isa<InputOp>(op)) op.erase();
  }
}

}  // namespace partita::ir

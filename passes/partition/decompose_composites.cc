// Softmax, norm and argmax become primitives under the same strategy, so that splitting what they
// normalise is an ordinary split reduction. Attention stays: it has kernels of its own.

#include "ir/annotations.h"
#include "ir/term_builder.h"
#include "ir/types.h"
#include "passes/partition/passes.h"

namespace partita::passes {
namespace {

void decompose(ir::CompositeOp op) {
  const ir::FactorRule rule = ir::plainRule(op);
  std::map<int, int64_t> sizes;
  for (int factor : rule.result) sizes[factor] = rule.sizes[factor];

  ir::TermBuilder builder(op.getOperation());
  const ir::Term arranged = builder.arrange(op.decompose(builder), rule.result, sizes);
  const mlir::Value result = builder.cast(arranged, ir::dtypeOf(op->getResult(0))).value;
  if (const std::optional<Layout> held = ir::heldLayoutOf(op)) {
    ir::setHeldLayout(result.getDefiningOp(), *held);
  }
  op->getResult(0).replaceAllUsesWith(result);
  op.erase();
}

}  // namespace

void decomposeComposites(mlir::ModuleOp graph) {
  checkPlan(graph);
  for (auto op : llvm::make_early_inc_range(ir::bodyOf(graph).getOps<ir::CompositeOp>())) {
    if (!llvm::isa<ir::AttentionOp>(op)) decompose(op);
  }
}

}  // namespace partita::passes

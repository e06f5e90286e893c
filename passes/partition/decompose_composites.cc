// Composites become primitives under the same strategy, so that splitting what they
// normalise is an ordinary split reduction. Attention stays where its own kernels can run it.

#include "base/support/error.h"
#include "ir/builder/term_builder.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "ir/ops/attention_factors.h"
#include "passes/partition/passes.h"

namespace partita::passes {

void decompose(ir::CompositeOp op) {
  if (op->getNumResults() > 1) {
    refuse(ir::nameOf(op), ": cannot be decomposed, since it has several results");
  }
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

void decomposeComposites(mlir::ModuleOp graph) {
  checkPlan(graph);
  for (auto op : llvm::make_early_inc_range(ir::bodyOf(graph).getOps<ir::CompositeOp>())) {
    const auto attention = llvm::dyn_cast<ir::AttentionOp>(op.getOperation());
    if (!attention || !ir::suitsAttentionKernels(attention)) decompose(op);
  }
}

}  // namespace partita::passes

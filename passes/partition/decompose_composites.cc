// Softmax, norm and argmax become primitives under the same strategy, so that splitting what they
// normalise is an ordinary split reduction. Attention stays where its own kernels can run it.

#include "ir/annotations.h"
#include "ir/attention_factors.h"
#include "ir/term_builder.h"
#include "ir/types.h"
#include "passes/partition/passes.h"

namespace partita::passes {
namespace {

// Those kernels hold a head in fast memory, and take a rank's queries to be neighbours.
bool suitsAttentionKernels(ir::AttentionOp op) {
  constexpr int64_t kWidestHead = 512;
  const ir::FactorRule rule = ir::plainRule(op);
  const ir::AttentionFactors factors = ir::factorsOf(op);
  if (std::max(rule.sizeOf(factors.keyWidth), rule.sizeOf(factors.valueWidth)) > kWidestHead) {
    return false;
  }
  const std::optional<ir::Strategy> strategy = ir::strategyOf(op);
  if (!op.getCausal() || !strategy || factors.queries.empty()) return true;
  return llvm::all_of(llvm::drop_begin(factors.queries),
                      [&](int factor) { return (*strategy)[factor].empty(); });
}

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
    const auto attention = llvm::dyn_cast<ir::AttentionOp>(op.getOperation());
    if (!attention || !suitsAttentionKernels(attention)) decompose(op);
  }
}

}  // namespace partita::passes

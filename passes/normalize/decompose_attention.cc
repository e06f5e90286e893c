#include "ir/builder/term_builder.h"
#include "ir/builder/unused_ops.h"
#include "passes/normalize/form.h"
#include "passes/normalize/steps.h"

namespace partita::passes {
namespace normalize {
namespace {

void decomposeAttention(mlir::ModuleOp graph) {
  for (ir::AttentionOp attention : ir::bodyOf(graph).getOps<ir::AttentionOp>()) {
    const std::string name = ir::nameOf(attention);
    if (attention->hasAttr(ir::kShardAttr)) {
      refuse(name, " is pinned, so it cannot be taken apart; leave fused attention on");
    }
    Operation* before = attention->getPrevNode();
    ir::TermBuilder builder(attention);
    const ir::Term result = builder.cast(attention.decompose(builder), ir::dtypeOf(attention));
    const ir::FactorRule rule = ir::plainRule(attention);
    std::map<int, int64_t> sizes;
    for (int factor : rule.result) sizes[factor] = rule.sizes[factor];
    attention.getResult().replaceAllUsesWith(builder.arrange(result, rule.result, sizes).value);
    for (Operation* op = before->getNextNode(); op != attention; op = op->getNextNode()) {
      ir::setName(op, name + "/" + ir::kindOf(op));
    }
  }
  ir::eraseUnusedOps(graph);
}

}  // namespace
}  // namespace normalize

GraphPass decomposeAttentionPass() {
  return {"partita-decompose-attention", "Replaces attention by primitives",
          normalize::decomposeAttention};
}

}  // namespace partita::passes

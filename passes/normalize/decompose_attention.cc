#include "base/support/error.h"
#include "ir/builder/unused_ops.h"
#include "ir/dialect/annotations.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace partita::passes {

#define GEN_PASS_DEF_DECOMPOSEATTENTION
#include "passes/passes.h.inc"

namespace {

// Each part gets a name of its own, so that it can be pinned.
mlir::LogicalResult takeApart(ir::AttentionOp attention, mlir::PatternRewriter& rewriter) {
  const std::string name = ir::nameOf(attention);
  if (attention->hasAttr(ir::kShardAttr)) {
    refuse(name, " is pinned, so it cannot be taken apart; leave fused attention on");
  }
  mlir::Operation* before = attention->getPrevNode();
  mlir::Operation* after = attention->getNextNode();
  const mlir::LogicalResult outcome = decompose(attention, rewriter);
  for (mlir::Operation* op = before->getNextNode(); op != after; op = op->getNextNode()) {
    ir::setName(op, name + "/" + ir::kindOf(op));
  }
  return outcome;
}

struct DecomposeAttention : impl::DecomposeAttentionBase<DecomposeAttention> {
  void run(mlir::ModuleOp graph) override {
    applyTo<ir::AttentionOp>(graph, takeApart);
    ir::eraseUnusedOps(graph);
  }
};

}  // namespace
}  // namespace partita::passes

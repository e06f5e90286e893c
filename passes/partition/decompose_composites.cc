// Composites become primitives under the same strategy, so that splitting what they
// normalise is an ordinary split reduction. Attention stays where its own kernels can run it.

#include "ir/ops/attention_factors.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace partita::passes {

#define GEN_PASS_DEF_DECOMPOSECOMPOSITES
#include "passes/passes.h.inc"

namespace {

mlir::LogicalResult decomposeUnlessFused(ir::CompositeOp op, mlir::PatternRewriter& rewriter) {
  const auto attention = llvm::dyn_cast<ir::AttentionOp>(op.getOperation());
  return attention && ir::suitsAttentionKernels(attention) ? mlir::failure()
                                                           : decompose(op, rewriter);
}

struct DecomposeComposites : impl::DecomposeCompositesBase<DecomposeComposites> {
  void run(mlir::ModuleOp graph) override {
    if (!applyTo<ir::CompositeOp>(graph, decomposeUnlessFused)) return markAllAnalysesPreserved();
    // Attention may have left one.
    applyTo<ir::DropoutOp>(graph, [](ir::DropoutOp op, mlir::PatternRewriter& rewriter) {
      return decompose(op, rewriter);
    });
  }
};

}  // namespace
}  // namespace partita::passes

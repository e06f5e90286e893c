#include "passes/plan/pricing/launch_cost.h"

namespace partita::passes {
namespace {

AttentionWork attentionOf(const backend::Work& work, double forwardBytes) {
  return {work.batch,        work.m,      work.n,       work.k,        work.valueWidth,
          work.visibleShare, work.isHalf, forwardBytes, work.isPacked, work.drops};
}

}  // namespace

DType operandTypeOf(const backend::Work& product) {
  return product.isFp8 ? DType::F8E4M3 : product.isHalf ? DType::F16 : DType::F32;
}

double secondsOf(const backend::Work& work, const CostModel& model) {
  using enum backend::Work::Kind;
  switch (work.kind) {
    case Other:
    case Kernel:
    case Scatter:
      return model.generatedSeconds({1, work.bytes(), work.instructions});
    case PagedAttention:
      // One kernel stores the new keys and values, and another attends.
      return model.generatedSeconds({2, work.bytes(), work.instructions});
    case Product:
    case GroupedProduct:
      return model.productSeconds({work.batch, work.m, work.n, work.k, work.isHalf, work.readBytes,
                                   work.writtenBytes, work.alignment,
                                   work.kind == GroupedProduct && !work.givesWeights, work.isFp8});
    case Attention:
      return model.attentionSeconds(attentionOf(work, work.bytes()));
    case AttentionGradient:
      return model.attentionGradientSeconds(attentionOf(work, work.bytes() / 2));
    case Collective:
      break;
  }
  return 0;
}

}  // namespace partita::passes

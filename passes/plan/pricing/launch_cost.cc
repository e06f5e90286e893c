#include "passes/plan/pricing/launch_cost.h"

namespace partita::passes {
namespace {

AttentionWork attentionOf(const backend::Work& work, double forwardBytes) {
  return {work.batch,        work.m,      work.n,       work.k,        work.valueWidth,
          work.visibleShare, work.isHalf, forwardBytes, work.isPacked, work.drops};
}

// With more than a few rows, a GPU widens narrow weights into a workspace for its library.
double wideningSecondsOf(const backend::Work& work, const CostModel& model) {
  constexpr int64_t kMostRowsInPlace = 32;
  if (!work.widensB || !model.cluster().isGpu() || work.m <= kMostRowsInPlace) return 0;
  const double weights =
      static_cast<double>(work.batch) * static_cast<double>(work.n) * static_cast<double>(work.k);
  const auto width = static_cast<double>(1 + byteWidth(work.isHalf ? DType::F16 : DType::F32));
  return model.generatedSeconds({1, weights * width, weights});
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
      return wideningSecondsOf(work, model) +
             model.productSeconds({work.batch, work.m, work.n, work.k, work.isHalf, work.readBytes,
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

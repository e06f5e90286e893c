#include "strategy/plan/figures.h"

#include <algorithm>

namespace partita {

std::vector<std::set<int64_t>> layersOfChunks(const Plan& plan) {
  std::vector<std::set<int64_t>> layers(plan.pipeline.chunks());
  for (const PlannedOp& op : plan.ops) {
    if (op.block && (op.chunk || layers.size() == 1))
      layers[op.chunk.value_or(0)].insert(*op.block);
  }
  return layers;
}

std::optional<double> tokensPerSecond(const Plan& plan) {
  if (plan.tokens == 0 || plan.stepSeconds == 0) return std::nullopt;
  return static_cast<double>(plan.tokens) / plan.stepSeconds;
}

double flopsUtilization(const Plan& plan) {
  const double possible = static_cast<double>(plan.devices()) * plan.stepSeconds *
                          plan.cluster.peakFlopsPerSecond(plan.dtype != DType::F32);
  return possible > 0 ? plan.modelFlops / possible : 0;
}

double gapToBound(const Plan& plan, const SearchReport& search) {
  if (search.lowerBoundSeconds <= 0) return 0;
  return std::max(plan.stepSeconds / search.lowerBoundSeconds - 1, 0.0);
}

}  // namespace partita

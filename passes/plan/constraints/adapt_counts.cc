#include "passes/plan/constraints/adapt_counts.h"

#include "passes/plan/constraints/slice_counts.h"
#include "strategy/plan/mesh.h"

namespace partita::passes {
namespace {

// Nearest by ratio; the smaller of two that are equally near.
int64_t nearestDivisor(int64_t number, int64_t wanted, int64_t most) {
  int64_t nearest = 1;
  for (int64_t divisor : divisorsOf(number)) {
    const bool isNearer = static_cast<double>(divisor) * static_cast<double>(nearest) <
                          static_cast<double>(wanted) * static_cast<double>(wanted);
    if (divisor <= most && (divisor <= wanted || isNearer)) nearest = divisor;
  }
  return nearest;
}

}  // namespace

Shape adaptCounts(const GraphFacts& graph, const OpFacts& op, const Shape& counts, int64_t from,
                  int64_t to) {
  ir::Factors batch, others;
  for (int factor :
       ir::without(ir::firstFactors(counts.size()), op.rule.ofKind(ir::FactorKind::Whole))) {
    (llvm::is_contained(graph.batch, op.classes[factor]) ? batch : others).push_back(factor);
  }
  // Every op then takes the dimensions that it shares with others in one order.
  std::ranges::sort(others, {}, [&](int factor) { return std::pair(op.classes[factor], factor); });

  Shape adapted(counts.size(), 1);
  int64_t left = to;
  for (int factor : others) {
    adapted[factor] =
        nearestDivisor(left, counts[factor], std::max(counts[factor], op.rule.sizes[factor]));
    left /= adapted[factor];
  }
  if (batch.empty()) return adapted;
  left /= nearestDivisor(left, from / elementCount(counts), left);
  const int64_t rows = std::max(op.rule.sizeOf(batch), elementCount(ir::pick(counts, batch)));
  const Shape spread =
      spreadCount(graph, ir::pick(op.classes, batch), nearestDivisor(left, left, rows));
  for (auto [factor, count] : llvm::zip(batch, spread)) adapted[factor] = count;
  return adapted;
}

}  // namespace partita::passes

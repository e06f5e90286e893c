#pragma once

#include "passes/plan/facts/graph_facts.h"
#include "strategy/cost/cost_model.h"

namespace partita::passes {

struct OpCost {
  double seconds = 0;  // With the all-reduces.
  int64_t scratchBytes = 0;
  // A composite that is split along what it normalises all-reduces this many bytes, once each.
  Axes group;
  Shape allReducedBytes;
};

// On the slowest device.
OpCost costOf(const OpFacts& op, const ir::Strategy& strategy, const CostModel& model);
OpCost gradientCostOf(const OpFacts& op, const ir::Strategy& strategy, const CostModel& model);

}  // namespace partita::passes

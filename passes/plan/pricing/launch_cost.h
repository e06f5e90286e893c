#pragma once

#include "backend/graph/work.h"
#include "strategy/cost/cost_model.h"

namespace partita::passes {

// One as wide as a product's operands.
DType operandTypeOf(const backend::Work& product);

// The cost model's time for a kernel or a library call. The search and the simulator both ask it.
double secondsOf(const backend::Work& work, const CostModel& model);

}  // namespace partita::passes

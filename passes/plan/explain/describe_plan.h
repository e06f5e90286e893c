#pragma once

#include "passes/plan/pricing/pricer.h"

namespace partita::passes {

// All of a plan that follows from a space in which every list has one entry, but the runners-up.
// The graph is not folded, and the decisions are those of its ops.
Plan describePlan(const std::vector<Decision>& decisions, const StepCharges& step,
                  const SearchSpace& settled, const StageLoads& loads, Pricer& pricer);

}  // namespace partita::passes

#pragma once

// What to tell the user when no plan fits in memory.

#include "passes/plan/facts/model_views.h"
#include "passes/plan/plan_graph.h"

namespace partita::passes {

// If the search ran out of time, a plan that fits may yet exist.
[[noreturn]] void refuseForMemory(const Plan& leanest, const PlanRequest& request,
                                  ModelViews& model, bool ranOutOfTime);

}  // namespace partita::passes

#pragma once

// What to tell the user when no plan fits in memory.

#include "passes/plan/model_views.h"
#include "passes/plan/plan_graph.h"

namespace partita::passes {

[[noreturn]] void refuseForMemory(const Plan& leanest, const PlanRequest& request,
                                  ModelViews& model);

}  // namespace partita::passes

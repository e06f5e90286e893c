#pragma once

// What to tell the user when no plan fits in memory.

#include "passes/plan/model_views.h"
#include "passes/plan/plan_graph.h"

namespace partita::passes {

// The fewest devices, in whole nodes, on which the request was found to fit. Nothing if its
// strategies are written for its own count, or if far more do not help.
std::optional<int64_t> fewestDevicesFor(PlanRequest request, ModelViews& model, int64_t limit);

[[noreturn]] void refuseForMemory(const Plan& leanest, const PlanRequest& request,
                                  std::optional<int64_t> fewestDevices);

}  // namespace partita::passes

#pragma once

// What the usual recipes would cost, whatever the user pinned. They never steer the search.

#include "passes/plan/planner.h"

namespace partita::passes {

// Plan::dataParallel and Plan::tensorParallel, which have the plan's own job.
void addRecipeCosts(const PlanRequest& request, ModelViews& model, Plan& plan);

// Each as fast as it can be within the memory limit. Those that the deadline leaves no time for are
// left out.
std::vector<HandRecipe> handRecipesFor(const PlanRequest& request, ModelViews& model,
                                       std::optional<Clock::time_point> deadline);

}  // namespace partita::passes

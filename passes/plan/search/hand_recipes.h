#pragma once

// What the usual recipes would cost.

#include "passes/plan/search/planner.h"

namespace partita::passes {

// Plan::dataParallel and Plan::tensorParallel, which have the plan's own job, whatever the user
// pinned.
void addRecipeCosts(const PlanRequest& request, ModelViews& model, Plan& plan);

struct RecipePlans {
  std::vector<HandRecipe> all;
  std::optional<Plan> fastest;       // Of those that fit, as if the search had chosen it.
  std::unique_ptr<Planner> planner;  // That found it.
};

// Each as fast as it can be within the memory limit, with the request's pipeline, ZeRO stage and
// recomputation. The request pins no op. Recipes that `deadline` leaves no time for are left out.
// With `finished`, those in `all` have the figures of their finished steps.
RecipePlans planRecipes(const PlanRequest& request, ModelViews& model, FinishedPlans* finished,
                        Clock::time_point deadline = Clock::time_point::max());

bool pinsJobOrPipeline(const PlanRequest& request);
// With nothing pinned that a recipe would choose.
PlanRequest openToRecipes(const PlanRequest& request);

}  // namespace partita::passes

#include "passes/plan/hand_recipes.h"

#include <numeric>

#include "base/error.h"
#include "passes/plan/zero.h"

namespace partita::passes {
namespace {

PlanRequest withoutPins(const PlanRequest& asked) {
  return {.devices = asked.devices,
          .cluster = asked.cluster,
          .training = asked.training,
          .overlaps = asked.overlaps};
}

RecipeCost costOf(const Plan& plan) {
  return {plan.stepSeconds, plan.communicationSeconds, plan.peakBytes};
}

struct Recipe {
  const char* name;
  int64_t tensor = 1;
  int zero = 1;
  bool hasStages = false;
  std::optional<int64_t> context;
};

std::vector<Recipe> usualRecipes(const PlanRequest& request, ModelViews& model) {
  const bool trains = request.training.has_value();
  std::vector<Recipe> recipes;
  if (!model.whole().batch.empty()) {
    recipes.push_back({"data parallel"});
    if (trains) recipes.push_back({"fully sharded", 1, kLastZeroStage});
  }
  const int64_t node = std::gcd(request.devices, request.cluster.links.front().devices);
  if (node == 1 || !hasTensorParallelRecipe(model.whole(), node)) return recipes;
  if (node == request.devices) {
    recipes.push_back({"tensor parallel", node});
  } else {
    recipes.push_back(
        {trains ? "tensor parallel, fully sharded" : "tensor parallel", node, kLastZeroStage});
    recipes.push_back({"tensor parallel, pipelined", node, 1, true});
  }
  // Where there are more nodes than rows, the sequence takes the rest.
  const int64_t nodes = request.devices / node, rows = model.whole().rows;
  const int64_t context = nodes / std::gcd(nodes, rows);
  if (rows > 0 && rows < nodes && context <= sequenceLengthOf(model.whole()))
    recipes.push_back({"tensor and context parallel", node, kLastZeroStage, false, context});
  return recipes;
}

}  // namespace

void addRecipeCosts(const PlanRequest& asked, ModelViews& model, Plan& plan) {
  PlanRequest request = withoutPins(asked);
  request.training = plan.training;
  // Without stages, a device gets as many rows from fewer microbatches.
  const Pipeline& pipeline = plan.pipeline;
  request.pipeline.microbatches =
      pipeline.microbatches / std::gcd(pipeline.microbatches, pipeline.stages);
  const auto cost = [&] {
    Planner planner(model, request, choosePipelines(request, model, /*heedsModelPins=*/false));
    return costOf(*planner.search(Planner::Goal::Fastest, {1}, {plan.training},
                                  std::numeric_limits<int64_t>::max()));
  };
  if (!model.whole().batch.empty()) {
    request.mode = PlanMode::DataParallel;
    plan.dataParallel = cost();
  }
  if (hasTensorParallelRecipe(model.whole(), request.devices)) {
    request.mode = PlanMode::Auto;
    request.tensorParallel = request.devices;
    plan.tensorParallel = cost();
  }
}

std::vector<HandRecipe> handRecipesFor(const PlanRequest& asked, ModelViews& model,
                                       std::optional<Clock::time_point> deadline) {
  std::vector<HandRecipe> found;
  for (const auto& [name, tensor, zero, hasStages, context] : usualRecipes(asked, model)) {
    if (deadline && Clock::now() >= *deadline) break;
    PlanRequest request = withoutPins(asked);
    request.tensorParallel = tensor;
    request.contextParallel = context;
    request.searchesPipeline = true;
    if (request.training) {
      request.training->microbatches = 1;
      request.training->zero = zero;
      request.training->recompute.reset();
    }
    const PipelineChoices choices = choosePipelines(request, model, /*heedsModelPins=*/false);
    const Shape& stages = hasStages ? choices.spareStages : choices.stages;
    if (stages.empty()) continue;
    const std::optional<Plan> plan =
        Planner(model, request, choices)
            .search(Planner::Goal::Fastest, stages, jobsFor(request),
                    asked.memoryLimit.value_or(asked.cluster.memoryBytes));
    HandRecipe& recipe = found.emplace_back(HandRecipe{name, recipeFlagsOf(request)});
    recipe.flags += concat(" --pipeline ", plan ? plan->pipeline.stages : stages.back());
    if (request.training) recipe.flags += concat(" --zero ", zero);
    if (plan) recipe.cost = costOf(*plan);
  }
  return found;
}

}  // namespace partita::passes

#include "passes/plan/search/hand_recipes.h"

#include <numeric>

#include "base/support/error.h"
#include "passes/plan/constraints/zero.h"

namespace partita::passes {
namespace {

PlanRequest withoutPins(const PlanRequest& asked) {
  return {.devices = asked.devices,
          .cluster = asked.cluster,
          .options = {.disable = asked.options.disable},
          .training = asked.training,
          .dtype = asked.dtype};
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

// Nothing if the pinned stages leave the recipe too few devices.
std::optional<PipelineChoices> pipelinesOfRecipe(const PlanRequest& request, ModelViews& model) {
  try {
    return choosePipelines(request, model, /*heedsModelPins=*/false);
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::Refused) throw;
    return std::nullopt;
  }
}

}  // namespace

void addRecipeCosts(const PlanRequest& asked, ModelViews& model, Plan& plan) {
  PlanRequest request = withoutPins(asked);
  request.training = plan.training;
  // Without stages, a device gets as many rows from fewer microbatches.
  const Pipeline& pipeline = plan.pipeline;
  request.options.microbatches =
      pipeline.microbatches / std::gcd(pipeline.microbatches, pipeline.stages);
  const auto cost = [&] {
    Planner planner(model, request, choosePipelines(request, model, /*heedsModelPins=*/false));
    return costOf(*planner.search(Planner::Goal::Fastest, {1}, {plan.training},
                                  std::numeric_limits<int64_t>::max()));
  };
  if (!model.whole().batch.empty()) {
    request.options.mode = Mode::DataParallel;
    plan.dataParallel = cost();
  }
  if (hasTensorParallelRecipe(model.whole(), request.devices)) {
    request.options.mode = Mode::Auto;
    request.options.tensorParallel = request.devices;
    plan.tensorParallel = cost();
  }
}

RecipePlans planRecipes(const PlanRequest& asked, ModelViews& model, FinishedPlans* finished,
                        Clock::time_point deadline) {
  RecipePlans found;
  for (const auto& [name, tensor, zero, hasStages, context] : usualRecipes(asked, model)) {
    if (Clock::now() >= deadline) break;
    PlanRequest request = asked;
    request.progress = PlanRequest().progress;
    request.options.tensorParallel = tensor;
    request.options.contextParallel = context;
    if (request.training && !request.training->zero) request.training->zero = zero;
    const std::optional<PipelineChoices> choices = pipelinesOfRecipe(request, model);
    if (!choices) continue;
    const Shape& stages = hasStages ? choices->spareStages : choices->stages;
    if (stages.empty()) continue;
    auto planner = std::make_unique<Planner>(model, request, *choices, Deadlines(), finished);
    std::optional<Plan> plan =
        planner->search(Planner::Goal::Fastest, stages, jobsFor(request),
                        request.options.memoryLimit.value_or(request.cluster.memoryBytes));
    HandRecipe& recipe = found.all.emplace_back(HandRecipe{name, recipeFlagsOf(request)});
    recipe.flags += concat(" --pipeline ", plan ? plan->pipeline.stages : stages.back());
    if (request.training) recipe.flags += concat(" --zero ", *request.training->zero);
    if (!plan) continue;
    recipe.cost = costOf(finished == nullptr ? *plan : finished->of(*plan));
    if (found.fastest && found.fastest->stepSeconds <= plan->stepSeconds) continue;
    for (PlannedOp& op : plan->ops) op.source = op.chosenBy = Source::Search;
    plan->notes.clear();
    found.fastest = std::move(plan);
    found.planner = std::move(planner);
  }
  return found;
}

bool pinsJobOrPipeline(const PlanRequest& request) {
  const v1::PlanOptions& pins = request.options;
  const std::optional<TrainingJob>& job = request.training;
  return pins.pipeline || pins.virtualStages || pins.microbatches || pins.segment ||
         (job && (job->zero || job->recompute || job->microbatches > 1));
}

PlanRequest openToRecipes(const PlanRequest& asked) {
  PlanRequest request = withoutPins(asked);
  request.options.memoryLimit = asked.options.memoryLimit;
  request.searchesPipeline = true;
  if (request.training) {
    request.training->microbatches = 1;
    request.training->zero.reset();
    request.training->recompute.reset();
  }
  return request;
}

}  // namespace partita::passes

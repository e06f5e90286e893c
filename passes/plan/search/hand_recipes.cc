#include "passes/plan/search/hand_recipes.h"

#include <cmath>
#include <numeric>

#include "base/support/error.h"
#include "passes/plan/constraints/zero.h"
#include "strategy/plan/mesh.h"

namespace partita::passes {
namespace {

// Building the steps of all a larger model's recipes would take several times as long as its
// search.
constexpr size_t kMostOpsToFinishAll = 400;
// Such a model's estimates lie well within this factor of their steps' times.
constexpr double kNear = 1.1;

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

struct Pins {
  std::string name;
  int64_t tensor = 1;
  int zero = 1;
  bool hasStages = false;
  std::optional<int64_t> context;
  int64_t expert = 1;
};

// As many of a node's devices as have an expert each.
int64_t expertWaysWithin(int64_t node, const GraphFacts& graph) {
  int64_t most = graph.expertLayers.empty() ? 1 : node;
  for (const ExpertLayer& layer : graph.expertLayers)
    most = std::min(most, graph.sizeOf(layer.experts));
  const Shape counts = divisorsOf(node);
  return *std::prev(std::ranges::upper_bound(counts, most));
}

std::vector<Pins> usualRecipes(const PlanRequest& request, ModelViews& model) {
  const bool trains = request.training.has_value();
  std::vector<Pins> recipes;
  if (!model.whole().batch.empty()) {
    recipes.push_back({"data parallel"});
    if (trains) recipes.push_back({"fully sharded", 1, kLastZeroStage});
  }
  const int64_t node = std::gcd(request.devices, request.cluster.links.front().devices);
  const int64_t expert = expertWaysWithin(node, model.whole());
  const auto addWithinNode = [&](const std::string& name, int64_t tensor) {
    const bool isAlone = node == request.devices;
    recipes.push_back({trains && !isAlone ? name + ", fully sharded" : name, tensor,
                       isAlone ? 1 : kLastZeroStage, false, std::nullopt, expert});
    if (!isAlone) recipes.push_back({name + ", pipelined", tensor, 1, true, std::nullopt, expert});
  };
  if (expert > 1 && !model.whole().batch.empty()) addWithinNode("expert parallel", 1);
  if (node == 1 || !hasTensorParallelRecipe(model.whole(), node)) return recipes;
  addWithinNode(expert > 1 ? "tensor and expert parallel" : "tensor parallel", node);
  // Where there are more nodes than rows, the sequence takes the rest.
  const int64_t nodes = request.devices / node, rows = model.whole().rows;
  const int64_t context = nodes / std::gcd(nodes, rows);
  if (rows > 0 && rows < nodes && context <= sequenceLengthOf(model.whole()))
    recipes.push_back(
        {"tensor and context parallel", node, kLastZeroStage, false, context, expert});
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

HandRecipes::HandRecipes(const PlanRequest& asked, ModelViews& model, FinishedPlans& finished,
                         Clock::time_point deadline)
    : finished_(finished),
      limit_(asked.options.memoryLimit.value_or(asked.cluster.memoryBytes)),
      areAllNear_(model.whole().ops.size() <= kMostOpsToFinishAll) {
  for (const auto& [name, tensor, zero, hasStages, context, expert] : usualRecipes(asked, model)) {
    if (asked.now() >= deadline) break;
    PlanRequest request = asked;
    request.progress = PlanRequest().progress;
    request.options.tensorParallel = tensor;
    request.options.contextParallel = context;
    if (!asked.options.expertParallel && !model.whole().expertLayers.empty())
      request.options.expertParallel = expert;
    if (request.training && !request.training->zero) request.training->zero = zero;
    const std::optional<PipelineChoices> choices = pipelinesOfRecipe(request, model);
    if (!choices) continue;
    const Shape& stages = hasStages ? choices->spareStages : choices->stages;
    if (stages.empty()) continue;
    recipes_.push_back({{name}, std::make_unique<Planner>(model, request, *choices), stages});
    search(recipes_.back(), stages);
  }
}

void HandRecipes::search(Recipe& recipe, const Shape& stages) {
  const PlanRequest& request = recipe.planner->request();
  std::optional<Plan>& plan = recipe.plan;
  plan = recipe.planner->search(Planner::Goal::Fastest, stages, jobsFor(request), limit_);
  std::string& flags = recipe.listed.flags;
  flags = recipeFlagsOf(request);
  if (const std::optional<int64_t> ways = request.options.expertParallel)
    flags += concat(" --expert-parallel ", *ways);
  flags += concat(" --pipeline ", plan ? plan->pipeline.stages : stages.back());
  if (request.training) flags += concat(" --zero ", *request.training->zero);
  recipe.listed.cost.reset();
  if (!plan) return;
  recipe.listed.cost = costOf(*plan);
  for (PlannedOp& op : plan->ops) op.source = op.chosenBy = Source::Search;
  plan->notes.clear();
}

double HandRecipes::fastestSeconds() const {
  double least = std::numeric_limits<double>::infinity();
  for (const Recipe& recipe : recipes_) {
    if (recipe.plan && !recipe.isFinished) least = std::min(least, recipe.plan->stepSeconds);
  }
  return least;
}

bool HandRecipes::awaitsFinish(const Recipe& recipe, double seconds) const {
  return recipe.plan && !recipe.isFinished &&
         (areAllNear_ || recipe.plan->stepSeconds <= kNear * seconds);
}

void HandRecipes::startNear(double seconds) {
  for (const Recipe& recipe : recipes_) {
    if (awaitsFinish(recipe, seconds)) finished_.start(*recipe.plan);
  }
}

void HandRecipes::finish(Recipe& recipe) {
  recipe.isFinished = true;
  if (finished_.of(*recipe.plan).peakBytes.total() > limit_) {
    recipe.planner->finishWith(finished_, {});
    search(recipe, recipe.stages);
    // Its flags pin the stages, so a miss with other stages must not have taken room from it.
    if (recipe.plan && recipe.stages.size() > 1) search(recipe, {recipe.plan->pipeline.stages});
  }
  if (recipe.plan) recipe.listed.cost = costOf(finished_.of(*recipe.plan));
}

HandRecipes::Recipe* HandRecipes::finishNear(double seconds) {
  Recipe* fastest = nullptr;
  while (true) {
    const double mark = std::isinf(seconds) ? fastestSeconds() : seconds;
    startNear(mark);
    const auto next =
        llvm::find_if(recipes_, [&](const Recipe& some) { return awaitsFinish(some, mark); });
    if (next == recipes_.end()) return fastest;
    finish(*next);
    if (!next->plan) continue;
    const double own = next->listed.cost->stepSeconds;
    seconds = std::min(seconds, std::max(own, next->plan->stepSeconds));
    if (fastest == nullptr || own < fastest->listed.cost->stepSeconds) fastest = &*next;
  }
}

bool pinsJobOrPipeline(const PlanRequest& request) {
  const v1::PlanOptions& pins = request.options;
  const std::optional<TrainingJob>& job = request.training;
  return pins.pipeline || pins.virtualStages || pins.microbatches || pins.segment ||
         pins.pipelineSchedule || (job && (job->zero || job->recompute || job->microbatches > 1));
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

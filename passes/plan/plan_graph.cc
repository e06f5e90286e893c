#include "passes/plan/plan_graph.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "passes/autodiff/train.h"
#include "passes/plan/constraints/zero.h"
#include "passes/plan/explain/hand_recipes.h"
#include "passes/plan/explain/no_fit.h"
#include "passes/plan/facts/model_work.h"
#include "strategy/plan/mesh.h"

namespace partita::passes {
namespace {

using Goal = Planner::Goal;

// A step is shorter by more than rounding if it is under this share of another.
constexpr double kClearGain = 1 - 1e-10;

void checkRequest(const PlanRequest& request) {
  if (request.devices < 1 || request.devices > kMaxDevices) {
    refuse("--devices ", request.devices, ": use a count from 1 to ", kMaxDevices);
  }
  if (request.options.memoryLimit && *request.options.memoryLimit < 1) {
    refuse("--memory-limit ", *request.options.memoryLimit, ": use a size such as 40GiB");
  }
  if (request.options.timeLimitSeconds && !(*request.options.timeLimitSeconds >= 0)) {
    refuse("--time-limit ", *request.options.timeLimitSeconds,
           ": use a number of seconds such as 10");
  }
  if (const std::string fault = findFault(request.cluster); !fault.empty()) {
    refuse("the cluster ", printable(request.cluster.name), " is unusable: ", fault);
  }
  if (const std::optional<TrainingJob>& job = request.training) {
    if (job->zero && (*job->zero < 0 || *job->zero > kLastZeroStage))
      refuse("--zero ", *job->zero, ": use 0, 1, 2 or 3");
    if (job->microbatches < 1) refuse("--microbatches ", job->microbatches, ": use a count from 1");
  }
  const char* other = !request.options.shards.empty()                   ? "--shard"
                      : request.options.tensorParallel.value_or(1) > 1  ? "--tensor-parallel"
                      : request.options.contextParallel.value_or(1) > 1 ? "--context-parallel"
                      : request.options.randomStrategy                  ? "--random-strategy"
                                                                        : nullptr;
  if (request.options.mode == Mode::DataParallel && other != nullptr) {
    refuse("--mode data-parallel takes no ", other, "; use --mode semi-auto");
  }
}

// With what a training checkpoint says of the choices that the job leaves open.
PlanRequest withSavedJob(PlanRequest request) {
  std::optional<TrainingJob>& job = request.training;
  if (!job || !request.checkpoint || !request.checkpoint->training) return request;
  if (!job->zero) job->zero = request.checkpoint->training->zero;
  if (!job->recompute) job->recompute = request.checkpoint->training->recompute;
  return request;
}

// As far as the facts about gradients depend on it.
std::optional<TrainingJob> jobForFacts(const PlanRequest& request) {
  std::optional<TrainingJob> job = request.training;
  if (job) job->microbatches = request.options.microbatches.value_or(job->microbatches);
  if (job && request.options.pipeline > 1) job->microbatches = *request.options.pipeline;
  return job;
}

// The plan that the mode asks for.
std::optional<Plan> fastestWithin(int64_t limit, const PlanRequest& request,
                                  const PipelineChoices& choices, Planner& planner) {
  const Jobs jobs = jobsFor(request);
  std::vector<Jobs> turns{jobs};
  if (request.options.mode != Mode::Auto || request.options.randomStrategy) {
    turns.clear();
    for (const std::optional<TrainingJob>& job : jobs) turns.push_back({job});
  }
  for (const Shape& stages : {choices.stages, choices.spareStages}) {
    for (const Jobs& some : turns) {
      if (std::optional<Plan> plan = planner.search(Goal::Fastest, stages, some, limit))
        return plan;
    }
  }
  return std::nullopt;
}

Plan leanestFor(const PlanRequest& request, const PipelineChoices& choices, Planner& planner) {
  Shape stages = choices.stages;
  llvm::append_range(stages, choices.spareStages);
  return *planner.search(Goal::Leanest, stages, jobsFor(request), /*memoryLimit=*/0);
}

// Whether a hand recipe's plan would be an answer to the request.
bool admitsRecipes(const PlanRequest& request, const PipelineChoices& choices) {
  return request.options.mode == Mode::Auto && request.devices > 1 && !choices.hasOpPins &&
         !request.options.tensorParallel && !request.options.contextParallel;
}

// A draw may happen to need no collective. Holding a split result whole needs one, and so does
// holding split what a reader wants whole.
void forceCollective(const GraphFacts& graph, Planner& planner, llvm::function_ref<Plan()> search,
                     Plan& plan) {
  for (size_t index = graph.values.size(); index-- > 0;) {
    const ValueFacts& value = graph.values[index];
    if (value.shape.empty()) continue;
    Layout held = Layout::whole(value.shape.size());
    if (value.producer < 0 || plan.ops[value.producer].held.usedAxes().empty()) {
      const bool isWantedWhole = llvm::any_of(value.uses, [&](const Use& use) {
        return graph.ops[use.op]
            .rule.operandLayout(use.operand, plan.ops[use.op].axes)
            .dims.front()
            .empty();
      });
      if (!isWantedWhole) continue;
      held.dims.front() = plan.mesh.allAxes();
    }
    planner.hold(index, held);
    if (Plan forced = search(); !forced.collectives.empty()) {
      plan = std::move(forced);
      return;
    }
    planner.hold(index, std::nullopt);
  }
  plan = search();
  plan.notes.emplace_back("The model has nothing that a collective could move.");
}

void annotate(mlir::ModuleOp graph, const GraphFacts& facts, const Plan& plan) {
  shrinkToMicrobatch(graph, plan.pipeline.microbatches);
  ir::setMesh(graph, plan.mesh);
  if (plan.pipeline != Pipeline()) ir::setPipeline(graph, plan.pipeline);
  for (auto [op, planned] : llvm::zip(facts.ops, plan.ops)) {
    ir::setStrategy(op.op, planned.axes);
    ir::setHeldLayout(op.op, planned.held);
    if (planned.chunk) ir::setChunk(op.op, *planned.chunk);
  }
  const auto hold = [](const auto& ops, const std::vector<PlannedTensor>& tensors) {
    for (auto [op, tensor] : llvm::zip(ops, tensors)) ir::setHeldLayout(op, tensor.layout);
  };
  mlir::Block& body = ir::bodyOf(graph);
  hold(body.getOps<ir::InputOp>(), plan.inputs);
  hold(body.getOps<ir::ParameterOp>(), plan.parameters);
  hold(body.getOps<ir::OutputOp>(), plan.outputs);
  for (auto [op, tensor] : llvm::zip(body.getOps<ir::ParameterOp>(), plan.parameters)) {
    if (tensor.isTrained) ir::setOptimizerLayout(op, tensor.optimizerLayout);
  }
}

}  // namespace

Plan planGraph(mlir::ModuleOp graph, const PlanRequest& asked) {
  const Clock::time_point start = Clock::now();
  checkRequest(asked);
  const PlanRequest request = withSavedJob(asked);
  const int64_t limit = request.options.memoryLimit.value_or(request.cluster.memoryBytes);
  ModelViews model(graph, jobForFacts(request));
  const PipelineChoices choices = choosePipelines(request, model);

  // The recipes go first, so that a search that is cut short has them to fall back on.
  const bool listsRivals =
      admitsRecipes(request, choices) && request.searchesPipeline && !pinsJobOrPipeline(request);
  RecipePlans rivals;
  if (listsRivals || (admitsRecipes(request, choices) && request.options.timeLimitSeconds))
    rivals = planRecipes(request, model);
  Planner planner(model, request, choices, searchDeadlinesOf(request));
  if (rivals.fastest) planner.compete(rivals.fastest->stepSeconds);
  Planner* finder = &planner;
  const auto search = [&] {
    std::optional<Plan> plan = fastestWithin(limit, request, choices, planner);
    if (rivals.fastest && (!plan || rivals.fastest->stepSeconds < kClearGain * plan->stepSeconds)) {
      finder = rivals.planner.get();
      return *rivals.fastest;
    }
    return plan ? *std::move(plan) : leanestFor(request, choices, planner);
  };
  Plan plan = search();
  if (request.options.randomStrategy && request.devices > 1 && plan.collectives.empty())
    forceCollective(model.whole(), planner, search, plan);
  if (plan.peakBytes.total() > limit && !request.mayOverflow)
    refuseForMemory(plan, request, model, planner.ranOutOfTime());

  if (request.findsRunnersUp) finder->addRunnersUp(plan);
  addRecipeCosts(request, model, plan);
  plan.dims = request.dims;
  plan.dtype = request.dtype;
  plan.modelFlops = modelFlopsOf(model.whole());
  plan.tokens = tokensOf(model.whole());
  if (request.options.mode == Mode::Auto) {
    // The solver may have charged twice for a reshard that two readers share.
    const double bound = std::min(planner.lowerBoundSeconds(), plan.stepSeconds);
    // The leanest plan was chosen whatever its time.
    plan.search = {.lowerBoundSeconds = plan.peakBytes.total() > limit ? 0 : bound,
                   .ranOutOfTime = planner.ranOutOfTime()};
    if (listsRivals) {
      plan.search->recipes = std::move(rivals.all);
    } else if (request.searchesPipeline && request.devices > 1 && !request.options.randomStrategy) {
      plan.search->recipes =
          planRecipes(openToRecipes(request), model, lastDeadlinesOf(request).stop).all;
    }
    plan.search->seconds = std::chrono::duration<double>(Clock::now() - start).count();
  }
  annotate(graph, model.whole(), plan);
  return plan;
}

void refuseForMemory(mlir::ModuleOp graph, const PlanRequest& asked, const Plan& leanest) {
  const PlanRequest request = withSavedJob(asked);
  ModelViews model(graph, jobForFacts(request));
  refuseForMemory(leanest, request, model, leanest.search && leanest.search->ranOutOfTime);
}

}  // namespace partita::passes

#include "passes/plan/plan_graph.h"

#include <chrono>

#include "base/error.h"
#include "base/files.h"
#include "passes/plan/planner.h"
#include "passes/plan/zero.h"
#include "strategy/mesh.h"

namespace partita::passes {
namespace {

constexpr int kLastZeroStage = 3;

void checkRequest(const PlanRequest& request) {
  if (request.devices < 1 || request.devices > kMaxDevices) {
    refuse("--devices ", request.devices, ": use a count from 1 to ", kMaxDevices);
  }
  if (request.memoryLimit && *request.memoryLimit < 1) {
    refuse("--memory-limit ", *request.memoryLimit, ": use a size such as 40GiB");
  }
  if (const std::string fault = findFault(request.cluster); !fault.empty()) {
    refuse("the cluster ", printable(request.cluster.name), " is unusable: ", fault);
  }
  if (const std::optional<TrainingJob>& job = request.training) {
    if (job->zero && (*job->zero < 0 || *job->zero > kLastZeroStage))
      refuse("--zero ", *job->zero, ": use 0, 1, 2 or 3");
    if (job->microbatches < 1) refuse("--microbatches ", job->microbatches, ": use a count from 1");
  }
  const char* other = !request.pins.empty()                     ? "--shard"
                      : request.tensorParallel.value_or(1) > 1  ? "--tensor-parallel"
                      : request.contextParallel.value_or(1) > 1 ? "--context-parallel"
                      : request.randomSeed                      ? "--random-strategy"
                                                                : nullptr;
  if (request.mode == PlanMode::DataParallel && other != nullptr) {
    refuse("--mode data-parallel takes no ", other, "; use --mode semi-auto");
  }
}

// With what a training checkpoint says of the choices that it leaves open.
std::optional<TrainingJob> jobOf(const PlanRequest& request) {
  std::optional<TrainingJob> job = request.training;
  if (!job || !request.checkpoint || !request.checkpoint->training) return job;
  if (!job->zero) job->zero = request.checkpoint->training->zero;
  if (!job->recompute) job->recompute = request.checkpoint->training->recompute;
  return job;
}

// Each way to fill in the job, the simplest first.
std::vector<TrainingJob> jobsFor(const PlanRequest& request) {
  std::optional<TrainingJob> job = jobOf(request);
  if (!job) return {};
  std::vector<int> stages{0, 1, 2, kLastZeroStage};
  // With one microbatch the second stage is the first, and with one device all are.
  if (job->microbatches == 1) std::erase(stages, 2);
  if (request.devices == 1) stages = {0};
  if (request.randomSeed)
    std::ranges::rotate(stages, stages.begin() + *request.randomSeed % stages.size());
  if (job->zero) stages = {*job->zero};
  std::vector<Recompute> kinds{Recompute::None, Recompute::Selective, Recompute::Full};
  if (job->recompute) kinds = {*job->recompute};
  std::vector<TrainingJob> jobs;
  for (Recompute recompute : kinds) {
    for (int zero : stages) {
      job->recompute = recompute;
      job->zero = zero;
      jobs.push_back(*job);
    }
  }
  return jobs;
}

Decisions decide(mlir::ModuleOp graph, const GraphFacts& facts, const PlanRequest& request) {
  Decisions decisions(facts, meshOf(request));
  applyShardFlags(request.pins, decisions);
  if (request.tensorParallel || request.contextParallel) applyRecipe(request, decisions);
  if (request.checkpoint) applyCheckpoint(request, decisions);
  if (request.checkpoint) takeOptimizerLayouts(*request.checkpoint, jobOf(request), decisions);
  applyModelPins(graph, decisions);
  if (request.randomSeed) {
    if (!decisions.ops.empty() && llvm::none_of(decisions.ops, std::mem_fn(&Decision::isOpen))) {
      decisions.notes.emplace_back("--random-strategy draws nothing, as every op has a strategy.");
    }
    drawStrategies(*request.randomSeed, decisions);
  }
  if (request.mode != PlanMode::Auto) applyDataParallel(decisions);
  return decisions;
}

// A draw may happen to need no collective. Holding a split result whole needs one, and so does
// holding split what a reader wants whole.
void forceCollective(Decisions& decisions, llvm::function_ref<Plan()> search, Plan& plan) {
  const GraphFacts& graph = decisions.graph;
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
      held.dims.front() = decisions.mesh.allAxes();
    }
    const std::optional<Layout> before = std::exchange(decisions.held[index], held);
    if (Plan forced = search(); !forced.collectives.empty()) {
      plan = std::move(forced);
      return;
    }
    decisions.held[index] = before;
  }
  plan = search();
  decisions.notes.emplace_back("The model has nothing that a collective could move.");
}

std::string remediesFor(const PlanRequest& request, const Decisions& decisions) {
  std::string text = "more --devices, ";
  if (request.dtype == DType::F32) text += "--dtype bf16, ";
  if (const std::optional<TrainingJob> job = jobOf(request)) {
    text += "more --microbatches, ";
    if (job->zero.value_or(kLastZeroStage) < kLastZeroStage && request.devices > 1)
      text += "--zero 3, ";
    if (job->recompute.value_or(Recompute::Full) != Recompute::Full) text += "--recompute full, ";
  }
  if (request.devices > 1 && !llvm::all_of(decisions.ops, std::mem_fn(&Decision::isOpen))) {
    text += "leaving more ops to the search, ";
  }
  return text + "smaller dimensions or a higher --memory-limit";
}

[[noreturn]] void refuseForMemory(const Plan& leanest, const PlanRequest& request,
                                  const Decisions& decisions) {
  std::vector<std::pair<int64_t, std::string>> tensors;
  for (const PlannedTensor& tensor :
       llvm::concat<const PlannedTensor>(leanest.parameters, leanest.inputs)) {
    tensors.emplace_back(tensor.bytes, tensor.name);
  }
  for (const PlannedOp& op : leanest.ops)
    tensors.emplace_back(op.resultBytes, "the result of " + op.name);
  std::ranges::sort(tensors, std::greater());
  std::vector<std::string> largest;
  for (const auto& [bytes, name] : llvm::ArrayRef(tensors).take_front(3)) {
    largest.push_back(concat(name, " (", formatBytes(bytes), ")"));
  }
  const MemoryUse& use = leanest.peakBytes;
  const std::string training = leanest.training
                                   ? concat(", gradients ", formatBytes(use.gradients),
                                            ", optimizer state ", formatBytes(use.optimizerState))
                                   : "";
  refuse("no plan fits ",
         request.memoryLimit ? "--memory-limit " + formatBytes(*request.memoryLimit)
                             : concat("the ", formatBytes(request.cluster.memoryBytes), " of one ",
                                      printable(request.cluster.name), " device"),
         "; the least that would do is ", formatBytes(use.total()), " (", use.total(), " bytes)",
         "\n  weights take ", formatBytes(use.weights), training, ", activations ",
         formatBytes(use.activations), " and staging ", formatBytes(use.staging),
         largest.empty() ? "" : "\n  the largest tensors are " + listOfNames(largest), "\n  try ",
         remediesFor(request, decisions));
}

Plan planWithin(Decisions decisions, const PlanRequest& request, Pricer& pricer) {
  const int64_t limit = request.memoryLimit.value_or(request.cluster.memoryBytes);
  Planner planner(std::move(decisions), request, pricer);
  const auto search = [&] {
    return planner.search(jobsFor(request), limit,
                          request.mode != PlanMode::Auto || request.randomSeed);
  };
  Plan plan = search();
  if (request.randomSeed && request.devices > 1 && plan.collectives.empty())
    forceCollective(planner.decisions(), search, plan);
  if (plan.peakBytes.total() > limit) refuseForMemory(plan, request, planner.decisions());
  planner.addRunnersUp(plan);
  plan.notes = planner.decisions().notes;
  return plan;
}

// The plan's own job under the two recipes, whatever the user pinned.
void addRecipeCosts(const PlanRequest& asked, Pricer& pricer, Plan& plan) {
  const PlanRequest request{.devices = asked.devices,
                            .cluster = asked.cluster,
                            .tensorParallel = asked.devices,
                            .training = plan.training,
                            .overlaps = asked.overlaps};
  const auto costOf = [&](Decisions decisions) {
    const Plan made = Planner(std::move(decisions), request, pricer)
                          .search(jobsFor(request), std::numeric_limits<int64_t>::max(), true);
    return RecipeCost{made.stepSeconds, made.communicationSeconds, made.peakBytes};
  };
  const Decisions open(pricer.graph(), plan.mesh);
  if (Decisions decisions = open; !open.graph.batch.empty()) {
    applyDataParallel(decisions);
    plan.dataParallel = costOf(std::move(decisions));
  }
  if (Decisions decisions = open; hasTensorParallelRecipe(decisions)) {
    applyRecipe(request, decisions);
    plan.tensorParallel = costOf(std::move(decisions));
  }
}

void annotate(mlir::ModuleOp graph, const GraphFacts& facts, const Plan& plan) {
  ir::setMesh(graph, plan.mesh);
  for (auto [op, planned] : llvm::zip(facts.ops, plan.ops)) {
    ir::setStrategy(op.op, planned.axes);
    ir::setHeldLayout(op.op, planned.held);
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

Plan planGraph(mlir::ModuleOp graph, const PlanRequest& request) {
  const auto start = std::chrono::steady_clock::now();
  checkRequest(request);
  const GraphFacts facts = gatherFacts(graph, request.training);
  Decisions decisions = decide(graph, facts, request);
  Catalog catalog(decisions.mesh);
  Pricer pricer(facts, CostModel(request.cluster, decisions.mesh), catalog);
  Plan plan = planWithin(std::move(decisions), request, pricer);
  addRecipeCosts(request, pricer, plan);
  plan.dims = request.dims;
  plan.dtype = request.dtype;
  annotate(graph, facts, plan);
  plan.search->seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (request.mode != PlanMode::Auto) plan.search.reset();
  return plan;
}

}  // namespace partita::passes

#include "compiler/measured_plan.h"

#include "backend/runtime/cpu/blas.h"

#include "compiler/program_folder.h"
#include "passes/partition/partition.h"
#include "strategy/cost_model.h"

namespace partita {
namespace {

constexpr int kMostRetries = 4;

std::vector<PlannedCollective> listCollectives(const backend::Summary& step, const Plan& plan) {
  const CostModel model(plan.cluster, plan.mesh, plan.pipeline.stages);
  std::vector<PlannedCollective> list;
  std::map<std::tuple<ReshardKind, int64_t, int64_t>, size_t> places;
  const auto add = [&](const PlannedCollective& some, int64_t turns, double seconds) {
    const auto [place, isNew] =
        places.try_emplace({some.kind, some.groupSize, some.bytes}, list.size());
    if (isNew) list.push_back(some);
    list[place->second].count += turns;
    list[place->second].seconds += static_cast<double>(turns) * seconds;
  };
  for (const backend::StepCollective& some : step.eachCollective) {
    add({some.kind, plan.mesh.size(some.group), some.bytes, 0, 0, some.name}, some.turns,
        model.collectiveSeconds(some.kind, some.group, some.bytes));
  }
  for (const backend::StepSend& send : step.sends) {
    add({ReshardKind::Send, 2, send.bytes, 0, 0, send.name}, send.turns,
        model.slowestSendSeconds(send.bytes));
  }
  for (const backend::StageSum& sum : step.stageSums) {
    add({ReshardKind::AllReduce, std::ssize(sum.stages), sum.bytes, 0, 0, sum.name}, 1,
        model.slowestSendSeconds(sum.bytes));
  }
  return list;
}

// Gradients and staging share one arena with the activations, so those shares stay estimates.
MemoryUse memoryOf(const backend::Summary& step, const Plan& plan) {
  const int64_t workspace = plan.cluster.workspaceBytes;
  const MemoryUse& estimate = plan.peakBytes;
  const int64_t staged = std::max<int64_t>(estimate.staging - workspace, 0);
  const auto shareOf = [&](int64_t part) {
    const int64_t whole = std::max<int64_t>(estimate.gradients + estimate.activations + staged, 1);
    return static_cast<int64_t>(static_cast<double>(part) / static_cast<double>(whole) *
                                static_cast<double>(step.activationBytes));
  };
  const int64_t gradients = shareOf(estimate.gradients), staging = shareOf(staged);
  const int64_t scratch =
      plan.cluster.isGpu() ? 0 : runtime::kScratchFloats * byteWidth(DType::F32);
  return {.weights = step.weightBytes - step.optimizerBytes,
          .activations = step.activationBytes - gradients - staging,
          .staging = staging + std::max(workspace, scratch),
          .gradients = gradients,
          .optimizerState = step.optimizerBytes};
}

// As one pass, so that the graph is verified once: no code is made from it.
void partitionAtOnce(mlir::ModuleOp graph) {
  for (const passes::GraphPass& pass : passes::partitionPasses()) pass.run(graph);
}

}  // namespace

void measure(PlannedGraph& planned, const Job& job) {
  Plan& plan = planned.plan;
  const mlir::OwningOpRef<mlir::ModuleOp> copy = planned.graph->clone();
  const backend::Options options = buildStep(*copy, plan.training, job);
  passes::runPasses(*copy, {{"partitioning", "", partitionAtOnce}});
  const backend::Summary step = backend::measureProgram(*copy, options);
  plan.peakBytes = memoryOf(step, plan);
  const int64_t beside = plan.peakBytes.total() - step.weightBytes - step.activationBytes;
  for (auto [peak, stage] : llvm::zip(plan.stagePeakBytes, step.stages))
    peak = stage.weightBytes + stage.activationBytes + beside;
  plan.collectives = listCollectives(step, plan);
}

// The estimate is meant to lie above the buffer plan. Where it does not, the search runs again
// with that much less room.
PlannedGraph planToFit(mlir::ModuleOp graph, const passes::PlanRequest& request, const Job& job) {
  const int64_t limit = request.memoryLimit.value_or(request.cluster.memoryBytes);
  passes::PlanRequest tighter = request;
  tighter.mayOverflow = true;
  std::optional<SearchReport> report;
  std::optional<Plan> leanest;
  for (int retries = 0;; ++retries) {
    PlannedGraph planned = {graph.clone()};
    Plan& plan = planned.plan = passes::planGraph(*planned.graph, tighter);
    if (report) {
      // The first search's bound and recipes are those of the real limit.
      report->lowerBoundSeconds = std::min(report->lowerBoundSeconds, plan.stepSeconds);
      report->seconds += plan.search->seconds;
      report->ranOutOfTime |= plan.search->ranOutOfTime;
      plan.search = report;
    }
    report = plan.search;
    const int64_t estimate = plan.peakBytes.total();
    measure(planned, job);
    const int64_t exact = plan.peakBytes.total();
    if (exact <= limit) return planned;
    if (!leanest || exact < leanest->peakBytes.total()) leanest = plan;
    if (estimate > tighter.memoryLimit.value_or(limit))
      passes::refuseForMemory(graph, request, *leanest);
    const int64_t less = estimate - std::max(exact - limit, estimate / 100 << retries);
    tighter.memoryLimit = retries < kMostRetries ? std::max<int64_t>(less, 1) : 1;
  }
}

}  // namespace partita

#include "compiler/measured_plan.h"

#include <numeric>

#include "backend/runtime/cpu/blas.h"
#include "base/error.h"
#include "compiler/program_folder.h"
#include "strategy/cost_model.h"

namespace partita {
namespace {

constexpr int kMostRetries = 8;
// An estimate that is over the limit by more than one part in this many is believed.
constexpr int64_t kDoubt = 4;

std::vector<PlannedCollective> listCollectives(const backend::Summary& step, const Plan& plan) {
  const CostModel model(plan.cluster, plan.mesh);
  std::vector<PlannedCollective> list;
  std::map<std::tuple<ReshardKind, int64_t, int64_t>, size_t> places;
  for (const backend::StepCollective& some : step.eachCollective) {
    const auto [kind, group, bytes, turns, name] =
        std::tie(some.kind, some.group, some.bytes, some.turns, some.name);
    const int64_t size = plan.mesh.size(group);
    const auto [place, isNew] = places.try_emplace({kind, size, bytes}, list.size());
    if (isNew) list.push_back({.kind = kind, .groupSize = size, .bytes = bytes, .first = name});
    list[place->second].count += turns;
    list[place->second].seconds +=
        static_cast<double>(turns) * model.collectiveSeconds(kind, group, bytes);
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

std::optional<PlannedGraph> tryToPlan(const PlanWithin& planWithin, int64_t limit) {
  try {
    return planWithin(limit);
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::Refused) throw;
    return std::nullopt;
  }
}

[[noreturn]] void refuseForMemory(const Plan& leanest, const Job& job) {
  const MemoryUse& use = leanest.peakBytes;
  const std::optional<int64_t> limit = job.options().memoryLimit;
  refuse("no plan fits ",
         limit ? "--memory-limit " + formatBytes(*limit)
               : concat("the ", formatBytes(leanest.cluster.memoryBytes), " of one ",
                        printable(leanest.cluster.name), " device"),
         "; the least that would do is ", formatBytes(use.total()), " (", use.total(), " bytes)",
         "\n  weights take ", formatBytes(use.weights), ", gradients ", formatBytes(use.gradients),
         ", optimizer state ", formatBytes(use.optimizerState), ", activations ",
         formatBytes(use.activations), " and staging ", formatBytes(use.staging),
         "\n  try more --devices, more --microbatches, ",
         leanest.training->zero < 3 && leanest.devices() > 1 ? "--zero 3, " : "",
         leanest.training->recompute != Recompute::Full ? "--recompute full, " : "",
         leanest.dtype == DType::F32 ? "--dtype bf16, " : "",
         "smaller dimensions or a higher --memory-limit");
}

}  // namespace

void measure(PlannedGraph& planned, const Job& job) {
  Plan& plan = planned.plan;
  if (plan.pipeline.stages > 1) return;
  const mlir::OwningOpRef<mlir::ModuleOp> copy = planned.graph->clone();
  const backend::Summary step =
      backend::measureProgram(*copy, lowerToStep(*copy, plan.training, job));
  plan.peakBytes = memoryOf(step, plan);
  plan.collectives = listCollectives(step, plan);
}

PlannedGraph planToFit(const PlanWithin& planWithin, const Job& job) {
  const int64_t limit = job.options().memoryLimit.value_or(job.hardware().cluster.memoryBytes);
  std::optional<PlannedGraph> planned;
  try {
    planned = planWithin(job.options().memoryLimit);
  } catch (const Error& error) {
    // The estimate may be too high as well as too low.
    if (error.kind() == Error::Kind::Refused)
      planned = tryToPlan(planWithin, limit + limit / kDoubt);
    if (!planned) throw;
  }

  std::optional<Plan> leanest;
  int64_t refused = 0, estimate = 0, next = 0;
  for (int retries = 0;; ++retries) {
    if (planned) {
      estimate = planned->plan.peakBytes.total();
      measure(*planned, job);
      const int64_t exact = planned->plan.peakBytes.total();
      if (exact <= limit) return *std::move(planned);
      if (!leanest || exact < leanest->peakBytes.total()) leanest = planned->plan;
      next = estimate - std::max(exact - limit, estimate / 100);
    } else {
      refused = next;
    }
    if (next <= refused) next = std::midpoint(refused, estimate);
    if (retries == kMostRetries || estimate - refused <= estimate / 100) break;
    planned = tryToPlan(planWithin, next);
  }
  refuseForMemory(*leanest, job);
}

}  // namespace partita

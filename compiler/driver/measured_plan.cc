#include "compiler/driver/measured_plan.h"

#include <set>

#include "runtime/devices/cpu/blas.h"

#include "base/program/library_memory.h"
#include "base/support/text.h"
#include "compiler/driver/overlap_parts.h"
#include "passes/plan/simulation/step_times.h"
#include "strategy/plan/mesh.h"

namespace partita {
namespace {

// One for the job, one for a pipeline's messages, and one for each other group that a stage's ranks
// are in.
int64_t communicatorsOf(const backend::Summary& step, const Plan& plan) {
  if (plan.devices() == 1) return 0;
  std::map<int64_t, std::set<Axes>> meshGroups;
  for (const backend::StepCollective& some : step.eachCollective) {
    const int64_t size = plan.mesh.size(some.group);
    const bool isSent = some.kind == ReshardKind::Permute;
    const bool isJob = size == plan.devices() && std::ranges::is_sorted(some.group);
    if (size > 1 && !isSent && !isJob) meshGroups[some.stage].insert(some.group);
  }
  std::set<StageGroup> stageGroups;
  for (const backend::StageSum& sum : step.stageSums) {
    if (std::ssize(sum.stages) < plan.devices()) stageGroups.insert(sum.stages);
  }
  int64_t most = 0;
  for (const auto& [stage, groups] : meshGroups) most = std::max(most, std::ssize(groups));
  return (plan.pipeline.stages > 1 ? 2 : 1) + most + std::ssize(stageGroups);
}

int64_t workspaceBytesOf(const backend::Work& work) {
  if (work.kind == backend::Work::Kind::Product && work.widensB) return kWideningSpaceBytes;
  if (work.kind == backend::Work::Kind::Scatter) return scatterWorkspaceBytes(work.m, work.n);
  if (work.kind != backend::Work::Kind::AttentionGradient || !work.isHalf) return 0;
  return attentionGradientWorkspaceBytes({work.batch, work.m, work.n, work.k, work.valueWidth},
                                         /*isDeterministic=*/false);
}

// Calls of one kind share a workspace, but one that it is too small for adds another.
int64_t workspaceBytesOf(const backend::StageSummary& stage) {
  std::map<backend::Work::Kind, int64_t> largest;
  int64_t total = 0;
  for (const backend::Launch& launch : stage.launches) {
    const int64_t bytes = workspaceBytesOf(launch.work);
    if (int64_t& shared = largest[launch.work.kind]; bytes > shared) total += shared = bytes;
  }
  return total;
}

// What the search assumes: a split three ways, or as many as the count of devices allows.
int64_t usualCommunicators(const Cluster& cluster, int64_t devices) {
  constexpr int64_t kMostWays = 3;
  if (!cluster.isGpu() || devices <= 1 || devices > kMaxDevices) return 0;
  const int64_t ways = std::ssize(primeFactorsOf(devices));
  return ways == 1 ? 1 : 1 + std::min(ways, kMostWays);
}

int64_t libraryBytesOf(const backend::Summary& step, const Plan& plan) {
  if (!plan.cluster.isGpu()) return 0;
  int64_t workspaces = 0;
  for (const backend::StageSummary& stage : step.stages)
    workspaces = std::max(workspaces, workspaceBytesOf(stage));
  const auto slides = [](const PlannedOp& op) {
    return op.kind == "convolution" || op.kind == "pool";
  };
  if (llvm::any_of(plan.ops, slides)) workspaces += kConvolutionWorkspaceBytes;
  return ncclBytesOf(step, plan) + workspaces;
}

// Gradients and staging share one arena with the activations, so those shares stay estimates.
MemoryUse memoryOf(const backend::Summary& step, const Plan& plan, int64_t workspace) {
  const MemoryUse& estimate = plan.peakBytes;
  const int64_t staged = std::max<int64_t>(estimate.staging - plan.cluster.workspaceBytes, 0);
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

}  // namespace

// Never fewer communicators than the search assumed, so that its leanest plan stays the leanest.
int64_t ncclBytesOf(const backend::Summary& step, const Plan& plan) {
  if (!plan.cluster.isGpu()) return 0;
  return ncclBufferBytes(
      std::max(communicatorsOf(step, plan), usualCommunicators(plan.cluster, plan.devices())));
}

void takeStepMemory(const backend::Summary& step, Plan& plan, const Job& job) {
  const int64_t workspace = job.hardware().cluster.workspaceBytes + libraryBytesOf(step, plan);
  plan.peakBytes = memoryOf(step, plan, workspace);
  plan.cluster.workspaceBytes = workspace;
  const int64_t beside = plan.peakBytes.total() - step.weightBytes - step.activationBytes;
  for (auto [peak, stage] : llvm::zip(plan.stagePeakBytes, step.stages))
    peak = stage.weightBytes + stage.activationBytes + beside;
}

PlannedGraph planFinishedStep(mlir::OwningOpRef<mlir::ModuleOp> graph,
                              const passes::PlanRequest& request, const Job& job) {
  Plan plan = passes::planGraph(*graph, request, [&](mlir::ModuleOp planned, Plan& found) {
    const backend::Summary step = summarizeInParts(planned, job, found);
    passes::takeStepTimes(step, found);
    takeStepMemory(step, found, job);
  });
  return {std::move(graph), std::move(plan)};
}

// The libraries' memory goes through the search as part of the cluster's workspace.
PlannedGraph planBesideLibraries(const passes::PlanRequest& asked, const PlanMaker& makePlan) {
  passes::PlanRequest request = asked;
  request.cluster.workspaceBytes +=
      ncclBufferBytes(usualCommunicators(asked.cluster, asked.devices));
  if (asked.cluster.isGpu() && asked.options.quantize > v1::Quantization::None)
    request.cluster.workspaceBytes += kWideningSpaceBytes;
  PlannedGraph planned;
  try {
    planned = makePlan(request);
  } catch (const Error& error) {
    // A saved plan that fits without them may well run, and a checkpoint may be waiting for it.
    const std::optional<int64_t>& limit = asked.options.memoryLimit;
    const bool isSaved = asked.checkpoint && asked.checkpoint->hasCosts() &&
                         asked.checkpoint->cluster.memoryBytes == asked.cluster.memoryBytes &&
                         asked.checkpoint->devices() == asked.devices &&
                         (!limit || limit == asked.checkpoint->memoryLimit);
    if (error.kind() != Error::Kind::Refused || !isSaved) throw;
    constexpr int64_t kRoomForAnyLibraries = int64_t{64} << 30;
    const int64_t room = limit.value_or(asked.cluster.memoryBytes);
    request.options.memoryLimit = room + kRoomForAnyLibraries;
    planned = makePlan(request);
    const int64_t libraries = planned.plan.cluster.workspaceBytes - asked.cluster.workspaceBytes;
    const int64_t left = room - planned.plan.peakBytes.total() + libraries;
    if (left < 0) throw;
    planned.plan.notes.push_back(concat(
        "The saved plan leaves ", formatBytes(left), " for NCCL and cuDNN, which may take ",
        formatBytes(libraries), "; if it runs out of memory, plan without --load-strategy."));
  }
  planned.plan.cluster = asked.cluster;
  return planned;
}

}  // namespace partita

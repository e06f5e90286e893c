#include "tools/partita/strategy/export_layout.h"

#include <algorithm>
#include <iomanip>

#include "base/schedules/pipeline_simulator.h"
#include "base/support/error.h"
#include "base/support/files.h"
#include "base/support/text.h"
#include "strategy/formats/cluster_file.h"
#include "strategy/options/recorded.h"
#include "strategy/plan/figures.h"
#include "tools/partita/print.h"

namespace partita::cli {
namespace {

constexpr int64_t kNoLimit = int64_t{1} << 50;

std::string besideThePlan(double seconds, const Plan& plan) {
  if (plan.stepSeconds <= 0) return formatSeconds(seconds) + " a step";
  return concat(formatSeconds(seconds), " a step, ", std::fixed, std::setprecision(2),
                seconds / plan.stepSeconds, " times the plan's ", formatSeconds(plan.stepSeconds));
}

// The plan's job, with the layout pinned and no limit on memory.
OptionWords optionsFor(const Plan& plan, const ForeignLayout& layout, const std::string& cluster) {
  Options options = parseOptions(recordedOptions(plan));
  options.devices = plan.devices();
  options.cluster = cluster;
  options.dims = plan.dims;
  options.memoryLimit = kNoLimit;
  options.dtype = static_cast<v1::ElementType>(layout.dtype);
  options.tensorParallel = layout.tensor;
  options.contextParallel = layout.context;
  if (layout.hasExperts) options.expertParallel = layout.expert;
  if (layout.context > 1) options.contextAttention = layout.contextAttention;
  if (!layout.overlapsProducts) options.overlapChunks = 1;
  options.pipeline = layout.pipeline.stages;
  options.virtualStages = layout.pipeline.virtualStages;
  options.microbatches = layout.pipeline.microbatches;
  if (layout.pipeline.stages > 1) options.pipelineSchedule = layout.pipeline.schedule;
  options.training->zero = layout.zero;
  options.training->recompute = layout.recompute;
  return wordsOf(options);
}

// The plan is costed again, since its file may have no costs, or those of another release.
std::string costByPlanning(const NamedFile& file, const ForeignLayout& layout,
                           const StrategyArguments& arguments, const Planner& planModel) {
  if (!file.plan.hasCluster()) {
    refuse(file.name, " names no cluster to predict for; leave out --model");
  }
  const TemporaryFolder scratch;
  std::string cluster = file.plan.cluster.name;
  if (std::ranges::count(clusterPresets(), file.plan.cluster) == 0) {
    cluster = scratch.path() / "cluster.json";
    writeFileAtomically(cluster, toClusterFile(file.plan.cluster));
  }
  const Plan nearest = planModel(arguments.model, optionsFor(file.plan, layout, cluster));
  const auto isSame = [](const PlannedTensor& first, const PlannedTensor& second) {
    return first.name == second.name && first.shape == second.shape;
  };
  if (!std::ranges::is_permutation(file.plan.parameters, nearest.parameters, isSame)) {
    refuse("--model ", printable(arguments.model), " has other parameters than ", file.name,
           "; name the model that was planned");
  }
  Options loading;
  loading.loadStrategy = arguments.file;
  loading.cluster = cluster;
  loading.memoryLimit = kNoLimit;
  const Plan own = planModel(arguments.model, wordsOf(loading));
  const int64_t bytes = nearest.peakBytes.total(), limit = memoryLimitOf(file.plan);
  return concat("In Partita, this layout is predicted to take ",
                besideThePlan(nearest.stepSeconds, own), ", and ", formatBytes(bytes),
                bytes > limit ? ", which does not fit in " : " of ", formatBytes(limit), ".");
}

// The plan's step, with the bubble that its chunks would leave under 1F1B.
double secondsUnderOneForwardOneBackward(const Plan& plan, const Pipeline& pipeline) {
  std::vector<ChunkSeconds> chunks;
  std::vector<double> busy(pipeline.stages);
  for (const PlannedChunk& chunk : plan.chunks) {
    const double backward = chunk.backwardSeconds + chunk.weightSeconds;
    busy[pipeline.stageOf(std::ssize(chunks))] +=
        static_cast<double>(pipeline.microbatches) * (chunk.forwardSeconds + backward);
    chunks.push_back({.forward = chunk.forwardSeconds, .backward = backward});
  }
  const double bubble =
      simulate(scheduleOf(pipeline, true), chunks).seconds - std::ranges::max(busy);
  return plan.stepSeconds - plan.bubbleSeconds + bubble;
}

std::string costFromTheFile(const NamedFile& file, const NearestLayout& nearest) {
  const Plan& plan = file.plan;
  const Pipeline& pipeline = nearest.layout.pipeline;
  const bool isRescheduled = pipeline.schedule != plan.pipeline.schedule;
  if (!plan.hasCosts()) {
    return file.name + " records no costs, so this layout's cannot be predicted from it; add " +
           "--model MODEL to plan it.";
  }
  if (!nearest.keepsWork || (isRescheduled && std::ssize(plan.chunks) != pipeline.chunks())) {
    return concat("The plan is predicted to take ", formatSeconds(plan.stepSeconds),
                  " a step. This layout's time cannot be predicted from the file; add --model ",
                  "MODEL to plan it.");
  }
  return concat("In Partita, this layout is predicted to take about ",
                besideThePlan(isRescheduled ? secondsUnderOneForwardOneBackward(plan, pipeline)
                                            : plan.stepSeconds,
                              plan),
                ". That takes the ops outside the layers' products to be split as in the plan; ",
                "--model MODEL plans it whole.");
}

}  // namespace

std::string exportLayout(const NamedFile& file, const StrategyArguments& arguments,
                         const Planner& planModel, std::vector<std::string>& notes) {
  if (file.mindSpore) {
    refuse(
        file.name, " is MindSpore's, and does not say what job it is for; save a plan of it ",
        "first: partita plan MODEL --train --loss LOSS --load-strategy FILE --save-strategy NEW");
  }
  const ForeignSystem system = arguments.system.value();
  const NearestLayout nearest = nearestLayout(file.plan, system);
  notes.push_back(concat(
      "This is ", nameOf(system), "'s nearest layout, for ", counted(file.plan.devices(), "GPU"),
      ".", nearest.losses.empty() ? " It keeps the layers' splits and the pipeline." : ""));
  for (const std::string& loss : nearest.losses) notes.push_back("Lost: " + loss);
  notes.push_back(arguments.model.empty()
                      ? costFromTheFile(file, nearest)
                      : costByPlanning(file, nearest.layout, arguments, planModel));
  return system == ForeignSystem::Megatron ? toMegatronFlags(nearest.layout, notes)
                                           : toTorchtitanSettings(nearest);
}

}  // namespace partita::cli

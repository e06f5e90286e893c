#include "passes/plan/search/setting.h"

#include <cmath>

#include "ir/dialect/generation.h"
#include "passes/plan/constraints/expert_splits.h"
#include "passes/plan/constraints/zero.h"

namespace partita::passes {

Decisions decide(const GraphFacts& graph, SearchContext& context, int64_t stages) {
  const PlanRequest& request = context.request();
  Decisions decisions(graph, context.catalogFor(stages).mesh());
  decisions.contextAttention = request.options.contextAttention;
  decisions.expertWays = request.options.expertParallel;
  applyShardFlags(request.options.shards, stages, decisions);
  if (request.options.tensorParallel || request.options.contextParallel)
    applyRecipe(request, decisions);
  if (request.checkpoint) applyCheckpoint(request, decisions);
  if (request.checkpoint) takeOptimizerLayouts(*request.checkpoint, request.training, decisions);
  if (context.choices().hasOpPins) applyModelPins(context.model().graph(), stages, decisions);
  notePinnedExperts(decisions);
  if (request.options.randomStrategy) {
    if (!decisions.ops.empty() && llvm::none_of(decisions.ops, std::mem_fn(&Decision::isOpen))) {
      decisions.notes.emplace_back("--random-strategy draws nothing, as every op has a strategy.");
    }
    drawStrategies(*request.options.randomStrategy, decisions);
  }
  if (request.options.mode != Mode::Auto) applyDataParallel(decisions);
  if (ir::generationOf(context.model().graph())) holdEndsOfGenerationWhole(decisions);
  for (const auto& [value, layout] : context.forcedLayouts()) decisions.held[value] = layout;
  llvm::append_range(decisions.notes, context.choices().notes);
  return decisions;
}

Setting::Setting(SearchContext& context, WidthFloors& widthFloors, int64_t stages,
                 int64_t microbatches)
    : context_(context),
      widthFloors_(widthFloors),
      pipeline_{.stages = stages, .microbatches = microbatches},
      graph_(context.model().microbatch(context.choices().grain, microbatches)),
      decisions_(decide(graph_, context, stages)),
      pricer_(graph_, context.costModelFor(stages), context.catalogFor(stages)) {
  // First, so that it wins a tie.
  if (!decisions_.alongSequence.empty()) {
    Decisions& finer = alongSequence_.emplace(decisions_);
    for (const auto& [op, strategy] : finer.alongSequence) finer.ops[op].axes = strategy;
    addSpaces(finer);
  }
  addSpaces(decisions_);
  if (spaces_.empty()) return;
  for (const Pipeline& each :
       pipelinesFor(context.choices(), context.units(), stages, microbatches))
    loads_.push_back(context.loadsFor(graph_, each));
}

void Setting::addSpaces(const Decisions& decisions) {
  const PipelineChoices& choices = context_.choices();
  const auto add = [&](const Grouping& grouping) {
    spaces_.push_back({&decisions, &freeGroupings_.emplace_back(grouping)});
  };
  if (llvm::none_of(decisions.ops, std::mem_fn(&Decision::isOpen))) {
    add({});
    return;
  }
  // With gradients, tied blocks make a graph too wide for that many choices.
  const bool isNarrow = !context_.request().training || choices.grain != Grain::Folded;
  if (choices.hasOpPins || (isNarrow && pipeline_ == Pipeline()))
    llvm::for_each(freeGroupingsOf(decisions.mesh), add);
  if (choices.hasOpPins) return;
  const bool hasFloors = widthFloors_.exist();
  const int64_t rows = graph_.sizeOf(graph_.batch);
  for (const Grouping& grouping : context_.roleGroupingsFor(pipeline_.stages)) {
    const int64_t slices = decisions.mesh.size(grouping.batch);
    if (slices > rows || !suitsBatch(choices, context_.model().whole(), pipeline_.stages,
                                     pipeline_.microbatches, slices))
      continue;
    if (hasFloors && widthFloors_.isOutdone(pipeline_, grouping)) continue;
    const int64_t width = grouping.free.empty() ? 1 : decisions.mesh.size(grouping.free.front());
    spaces_.push_back({&decisions, &grouping, hasFloors ? width : 0});
  }
}

Spaces& Setting::built(size_t space) {
  auto& [decisions, grouping, width, built] = spaces_[space];
  if (built) return *built;
  built = grouping->hasRoles ? context_.roleSpacesFor(*decisions, *grouping, pricer_.catalog())
                             : std::make_shared<Spaces>(Spaces{
                                   searchSpaceFor(*decisions, *grouping, pricer_.catalog())});
  return *built;
}

int64_t Setting::roomWithin(int64_t memoryLimit) const {
  return memoryLimit - context_.request().cluster.workspaceBytes;
}

const std::vector<CostFloor::Counts>& Setting::countsFor(const CostFloor& floor) {
  if (counts_.empty()) {
    for (const StageLoads& some : loads_) counts_.push_back(floor.countsIn(some));
  }
  return counts_;
}

solver::Cost Setting::leastCostOfWidth(int64_t width, const std::optional<TrainingJob>& job,
                                       int64_t memoryLimit) {
  const CostFloor& floor = widthFloors_.of(pipeline_, width, job);
  const CostFloor::Scales scales = widthFloors_.scalesFor(pipeline_, 1);
  solver::Cost least = solver::kInfinite;
  for (const auto& [weights, stage] : countsFor(floor))
    least = std::min(least, floor.leastCost(weights, *stage, scales, roomWithin(memoryLimit)));
  return least;
}

solver::Cost Setting::leastCostByWidth(size_t space, const std::optional<TrainingJob>& job,
                                       int64_t memoryLimit) {
  const CostFloor& floor = widthFloors_.of(pipeline_, widthOf(space), job);
  const CostFloor::Scales scales =
      widthFloors_.scalesFor(pipeline_, decisions_.mesh.size(spaces_[space].grouping->batch));
  solver::Cost least = solver::kInfinite;
  for (auto [some, counts, peak] :
       llvm::zip(loads_, countsFor(floor),
                 memoryFloorOf(job).peaksWith(Shape(graph_.values.size()), loads_))) {
    if (peak.bytes > memoryLimit) continue;
    least = std::min(least, floor.leastCost(counts.weights, some.stages()[peak.stage], scales,
                                            roomWithin(memoryLimit) - peak.unkept));
  }
  return least;
}

ByPart Setting::leastPartCosts(size_t space, const std::optional<TrainingJob>& job) {
  const StepCharges& step = context_.searchedStepFor(pipeline_, job);
  ByPart costs(graph_.parts.size());
  for (auto [index, op, strategies] : llvm::enumerate(graph_.ops, built(space).open.ops)) {
    for (Phase phase : {Phase::Forward, Phase::Backward}) {
      // Of the backward pass's two accounts, that one never weighs more.
      const Account account = phase == Phase::Forward ? Account::Forward : Account::Weights;
      costs.at(op.part, account) += static_cast<double>(pipeline_.microbatches) *
                                    pricer_.leastKernelCost(step, index, strategies, phase);
    }
  }
  return costs;
}

std::vector<solver::Cost> Setting::leastKernelCosts(size_t space,
                                                    const std::optional<TrainingJob>& job) {
  const ByPart costs = leastPartCosts(space, job);
  std::vector<solver::Cost> bounds;
  bounds.reserve(loads_.size());
  for (const StageLoads& some : loads_)
    bounds.push_back(std::floor(some.leastWeightsAt(costs).dot(costs)));
  return bounds;
}

Setting::Rough Setting::roughCosts(size_t space, const std::optional<TrainingJob>& job,
                                   int64_t memoryLimit) {
  Rough rough{{pricer_.priceRoughly(context_.searchedStepFor(pipeline_, job), spaceFor(space, job)),
               CostFloor::growthsOf(graph_)}};
  for (const StageLoads& some : loads_) {
    const CostFloor::Counts& counts = rough.counts.emplace_back(rough.floor.countsIn(some));
    rough.leastCost = std::min(rough.leastCost, rough.floor.leastCost(counts.weights, *counts.stage,
                                                                      {}, roomWithin(memoryLimit)));
  }
  return rough;
}

std::vector<Setting::Bounds> Setting::boundsWith(const Rough& rough, size_t space,
                                                 const std::optional<TrainingJob>& plain,
                                                 const std::optional<TrainingJob>& job,
                                                 int64_t memoryLimit) {
  const bool isPlain = job == plain;
  const ByPart own = isPlain ? ByPart() : leastPartCosts(space, job);
  const ByPart counted = isPlain ? ByPart() : leastPartCosts(space, plain);
  std::vector<Bounds> bounds;
  for (auto [some, counts, peak] : llvm::zip(loads_, rough.counts, leastPeaks(space, job))) {
    const int64_t room = roomWithin(memoryLimit);
    // The stage with most weights need not be the one that leaves them least room.
    const solver::Cost cost = std::max(
        rough.floor.leastCost(counts.weights, *counts.stage, {}, room),
        rough.floor.leastCost(counts.weights, some.stages()[peak.stage], {}, room - peak.unkept));
    bounds.push_back(
        {isPlain ? cost : cost + std::floor(counts.weights.dot(own) - counts.weights.dot(counted)),
         peak.bytes});
  }
  return bounds;
}

std::vector<MemoryFloor::Fullest> Setting::leastPeaks(size_t space,
                                                      const std::optional<TrainingJob>& job) {
  const auto [read, isNew] = readElements_.try_emplace(space);
  if (isNew) read->second = MemoryFloor::leastReadElements(pricer_, built(space).open);
  return memoryFloorOf(job).peaksWith(read->second, loads_);
}

const MemoryFloor& Setting::memoryFloorOf(const std::optional<TrainingJob>& job) {
  const StepCharges& step = context_.searchedStepFor(pipeline_, job);
  return floors_.try_emplace(&step, graph_, step, decisions_.mesh.deviceCount()).first->second;
}

const SearchSpace& Setting::spaceFor(size_t space, const std::optional<TrainingJob>& job) {
  auto& [open, byZero] = built(space);
  if (!job) return open;
  const auto [tied, isNew] = byZero.try_emplace(*job->zero, open);
  if (isNew) tieParameters(decisions_, *job->zero, tied->second, pricer_.catalog());
  return tied->second;
}

PricedSpace Setting::price(size_t space, const std::optional<TrainingJob>& job,
                           ScheduleKind schedule) {
  Pipeline pipeline = pipeline_;
  pipeline.schedule = schedule;
  return pricer_.price(context_.searchedStepFor(pipeline, job), spaceFor(space, job));
}

}  // namespace partita::passes

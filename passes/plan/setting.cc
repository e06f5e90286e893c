#include "passes/plan/setting.h"

#include <cmath>

#include "ir/generation.h"
#include "passes/plan/zero.h"

namespace partita::passes {
namespace {

Decisions decide(const GraphFacts& graph, SearchContext& context, int64_t stages) {
  const PlanRequest& request = context.request();
  Decisions decisions(graph, context.catalogFor(stages).mesh());
  applyShardFlags(request.pins, stages, decisions);
  if (request.tensorParallel || request.contextParallel) applyRecipe(request, decisions);
  if (request.checkpoint) applyCheckpoint(request, decisions);
  if (request.checkpoint) takeOptimizerLayouts(*request.checkpoint, request.training, decisions);
  if (context.choices().hasOpPins) applyModelPins(context.model().graph(), stages, decisions);
  if (request.randomSeed) {
    if (!decisions.ops.empty() && llvm::none_of(decisions.ops, std::mem_fn(&Decision::isOpen))) {
      decisions.notes.emplace_back("--random-strategy draws nothing, as every op has a strategy.");
    }
    drawStrategies(*request.randomSeed, decisions);
  }
  if (request.mode != PlanMode::Auto) applyDataParallel(decisions);
  if (ir::generationOf(context.model().graph())) holdEndsOfGenerationWhole(decisions);
  for (const auto& [value, layout] : context.forcedLayouts()) decisions.held[value] = layout;
  llvm::append_range(decisions.notes, context.choices().notes);
  return decisions;
}

}  // namespace

SearchContext::SearchContext(ModelViews& model, PlanRequest request, PipelineChoices choices)
    : model_(model), request_(std::move(request)), choices_(std::move(choices)) {}

Catalog& SearchContext::catalogFor(int64_t stages) {
  const auto known = catalogs_.find(stages);
  if (known != catalogs_.end()) return known->second;
  return catalogs_.try_emplace(stages, meshOf(request_, stages)).first->second;
}

CostModel SearchContext::costModelFor(int64_t stages) {
  return {request_.cluster, catalogFor(stages).mesh(), stages};
}

Step SearchContext::stepFor(const GraphFacts& graph, const Pipeline& pipeline,
                            std::optional<TrainingJob> job) const {
  if (!job) return inferenceStep(graph, pipeline);
  job->microbatches = pipeline.microbatches;
  return trainingStep(graph, *job, pipeline, request_.overlaps && request_.cluster.isGpu());
}

const Step& SearchContext::searchedStepFor(const Pipeline& pipeline,
                                           const std::optional<TrainingJob>& job) {
  const auto [known, isNew] =
      steps_.try_emplace({pipeline.microbatches, pipeline.stages > 1, job ? *job->zero : 0,
                          job ? *job->recompute : Recompute::None});
  if (isNew)
    known->second =
        stepFor(model_.microbatch(choices_.grain, pipeline.microbatches), pipeline, job);
  return known->second;
}

StageLoads SearchContext::loadsFor(const GraphFacts& graph, const Pipeline& pipeline) {
  const auto [known, isNew] = cuts_.try_emplace({pipeline.stages, pipeline.virtualStages});
  if (isNew && pipeline.stages == 1) {
    known->second = Cut(units().count());
  } else if (isNew && !choices_.savedCut.empty()) {
    known->second = choices_.savedCut;
  } else if (isNew) {
    if (unitWeights_.empty()) unitWeights_ = weightsOf(model_.whole(), units(), request_.cluster);
    known->second = cutOf(units(), unitWeights_, pipeline, choices_.segment);
  }
  return {graph.parts, known->second, pipeline, model_.slots(pipeline)};
}

Setting::Setting(SearchContext& context, int64_t stages, int64_t microbatches)
    : context_(context),
      pipeline_{.stages = stages, .microbatches = microbatches},
      graph_(context.model().microbatch(context.choices().grain, microbatches)),
      decisions_(decide(graph_, context, stages)),
      pricer_(graph_, context.costModelFor(stages), context.catalogFor(stages)) {
  // First, so that it wins a tie.
  if (!decisions_.alongSequence.empty()) {
    Decisions finer = decisions_;
    for (const auto& [op, strategy] : finer.alongSequence) finer.ops[op].axes = strategy;
    addSpaces(finer);
  }
  addSpaces(decisions_);
  if (spaces_.empty()) return;
  for (int64_t each : virtualStagesFor(context.choices(), context.units(), stages))
    loads_.push_back(context.loadsFor(graph_, {stages, each, microbatches}));
}

void Setting::addSpaces(const Decisions& decisions) {
  const PipelineChoices& choices = context_.choices();
  const auto add = [&](const Grouping& grouping) {
    spaces_.push_back(searchSpaceFor(decisions, grouping, pricer_.catalog()));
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
  for (const Grouping& grouping : roleGroupingsOf(graph_, decisions.mesh)) {
    if (suitsBatch(choices, context_.model().whole(), pipeline_.stages, pipeline_.microbatches,
                   decisions.mesh.size(grouping.batch)))
      add(grouping);
  }
}

int64_t Setting::leastElementsOf(const SearchSpace& space, const Step& step,
                                 const ValueFacts& value, const Charge& buffer) {
  using enum Place::Kind;
  const Place& place = buffer.place;
  const int zero = step.job ? *step.job->zero : 0;
  const bool liesAsRead =
      value.mainUse && (place.isOfOp() ? place.index == value.mainUse->op
                                       : zero < (place.kind == Held ? kLastZeroStage : 1));
  if (!liesAsRead) return elementCount(value.shape) / decisions_.mesh.deviceCount();
  const Catalog& catalog = pricer_.catalog();
  int64_t least = std::numeric_limits<int64_t>::max();
  for (Catalog::LayoutId id : catalog.list(pricer_.layoutsAt(readOf(*value.mainUse), space)))
    least = std::min(least, pricer_.model().localElements(catalog.layout(id), value.shape));
  return least;
}

Setting::Floor Setting::floorOf(size_t index, const std::optional<TrainingJob>& job,
                                int64_t memoryLimit) {
  const Step& step = context_.searchedStepFor(pipeline_, job);
  const SearchSpace& space = spaces_[index];
  std::map<std::pair<int, Charge::Holding>, int64_t> bytes;
  for (auto [value, charges] : llvm::zip(graph_.values, step.charges)) {
    for (const Charge& charge : charges) {
      const bool isCertain = charge.kind == Charge::Kind::Buffer && !charge.twin &&
                             charge.when == Charge::When::Always;
      if (isCertain && charge.begin < step.turn() && charge.end >= step.turn()) {
        bytes[{charge.part, charge.holding}] +=
            leastElementsOf(space, step, value, charge) * charge.elementBytes;
      }
    }
  }
  ByPart costs(graph_.parts.size());
  for (auto [op, facts] : llvm::enumerate(graph_.ops))
    costs.at(facts.part, Phase::Forward) += pricer_.leastKernelCost(step, op, space.ops[op]);

  Floor floor;
  for (const StageLoads& some : loads_) {
    int64_t peak = 0;
    for (int stage : some.fullStages()) {
      int64_t held = 0;
      for (const auto& [kind, each] : bytes)
        held += some.stages()[stage].countOf(kind.first, kind.second) * each;
      peak = std::max(peak, held);
    }
    floor.peak = std::min(floor.peak, peak);
    if (peak <= memoryLimit) floor.cost = std::min(floor.cost, std::floor(some.stepCostOf(costs)));
  }
  return floor;
}

SearchSpace Setting::spaceFor(size_t index, const std::optional<TrainingJob>& job) {
  SearchSpace space = spaces_[index];
  if (job) tieParameters(decisions_, *job->zero, space, pricer_.catalog());
  return space;
}

PricedSpace Setting::price(size_t space, const std::optional<TrainingJob>& job) {
  return pricer_.price(context_.searchedStepFor(pipeline_, job), spaceFor(space, job));
}

}  // namespace partita::passes

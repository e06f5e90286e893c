#include "passes/plan/constraints/pipeline_choices.h"

#include <numeric>
#include <random>

#include "base/support/error.h"
#include "ir/dialect/generation.h"
#include "passes/autodiff/train.h"
#include "passes/plan/constraints/decisions.h"
#include "strategy/plan/mesh.h"

namespace partita::passes {
namespace {

constexpr int64_t kMostVirtualStages = 8;
constexpr const char* kZeroBubble = "--pipeline-schedule zero-bubble";

bool drawsZeroBubble(uint64_t seed) {
  std::mt19937_64 engine(seed);
  engine.discard(1);  // The first number draws the count of parts.
  return engine() % 2 == 1;
}

class Chooser {
 public:
  Chooser(const PlanRequest& request, ModelViews& model, bool heedsModelPins)
      : request_(request), model_(model), pins_(request.options) {
    const auto isPinned = [](const OpFacts& op) { return op.op->hasAttr(ir::kShardAttr); };
    const bool hasModelPins = heedsModelPins && (!ir::pinsOf(model.graph()).empty() ||
                                                 llvm::any_of(model.whole().ops, isPinned));
    choices_.hasOpPins = !request.options.shards.empty() || request.checkpoint ||
                         request.options.randomStrategy || hasModelPins;
    choices_.grain = model.canFold() && !choices_.hasOpPins ? Grain::Folded : Grain::Units;
    choices_.segment = pins_.segment.value_or(Segment::Cost);
  }

  PipelineChoices choose() {
    checkRanges();
    checkSchedule();
    if (request_.checkpoint) {
      takeSaved(*request_.checkpoint);
    } else if (!pins_.microbatches && request_.training && request_.training->microbatches > 1) {
      pins_.microbatches = request_.training->microbatches;
    }
    settleWhatIsNotSearched();
    checkPairs();
    // It has the words for why the batch cannot be cut so.
    const int64_t rows = model_.whole().rows;
    if (pins_.microbatches > 1 && (rows == 0 || rows % *pins_.microbatches != 0))
      shrinkToMicrobatch(model_.graph(), *pins_.microbatches);
    choices_.virtualStages = pins_.virtualStages;
    choices_.microbatches = pins_.microbatches;
    choices_.schedule = pins_.pipelineSchedule;
    if (pins_.pipeline) {
      choices_.stages = {*pins_.pipeline};
      makeRoomForChunks(*pins_.pipeline * pins_.virtualStages.value_or(1));
    } else {
      listStages();
    }
    return std::move(choices_);
  }

 private:
  bool hasRecipe() const {
    return request_.options.tensorParallel || request_.options.contextParallel;
  }

  void checkRanges() const {
    for (const auto& [flag, count] : {std::pair("--pipeline ", pins_.pipeline),
                                      {"--virtual-stages ", pins_.virtualStages},
                                      {"--microbatches ", pins_.microbatches}}) {
      if (count && *count < 1) refuse(flag, *count, ": use a count from 1");
    }
    if (pins_.virtualStages > kMaxDevices)
      refuse("--virtual-stages ", *pins_.virtualStages, ": use at most ", kMaxDevices);
  }

  bool wantsZeroBubble() const {
    return request_.options.pipelineSchedule == ScheduleKind::ZeroBubble;
  }

  void checkSchedule() const {
    if (!wantsZeroBubble()) return;
    if (ir::generationOf(model_.graph())) {
      refuse(kZeroBubble, ": a generation step has no stages and no backward pass; leave it out");
    }
    if (!request_.training) {
      refuse(kZeroBubble, " fills idle time with the weights' gradients, and inference has none; ",
             "use --pipeline-schedule 1f1b, or add --train");
    }
    if (request_.devices == 1 || pins_.pipeline == 1) {
      refuse(
          kZeroBubble, ": with ", request_.devices == 1 ? "--devices 1" : "--pipeline 1",
          " there is one stage, which has no bubble; use at least 2, or --pipeline-schedule 1f1b");
    }
  }

  void takeSaved(const Plan& saved) {
    const Pipeline& pipeline = saved.pipeline;
    if (pins_.pipeline && *pins_.pipeline != pipeline.stages && saved.knowsDevices &&
        saved.devices() == request_.devices && !request_.options.adaptStrategy) {
      refuse(request_.checkpointName, " is a plan for ", pipeline.stages,
             pipeline.stages == 1 ? " stage" : " stages", ", but --pipeline is ", *pins_.pipeline,
             "; leave --pipeline out, or add --adapt-strategy for the nearest plan");
    }
    if (!pins_.pipeline) pins_.pipeline = std::gcd(pipeline.stages, request_.devices);
    const bool keepsStages = pins_.pipeline == pipeline.stages;
    if (!pins_.virtualStages && keepsStages) pins_.virtualStages = pipeline.virtualStages;
    if (!pins_.pipelineSchedule && request_.training) pins_.pipelineSchedule = pipeline.schedule;
    keepsCut_ = keepsStages && pipeline.stages > 1 && !pins_.segment &&
                pins_.virtualStages == pipeline.virtualStages;

    // Microbatches suit a job of the same kind, and a pipeline of any.
    const bool isSameKind = saved.training.has_value() == request_.training.has_value();
    const int64_t count = saved.training ? saved.training->microbatches : pipeline.microbatches;
    if (pins_.microbatches || !isSameKind || (!keepsStages && count < pins_.pipeline)) return;
    pins_.microbatches = std::gcd(count, std::max<int64_t>(model_.whole().rows, 1));
    if (pins_.microbatches == count) return;
    choices_.notes.push_back(concat("The saved ", count, " microbatches do not divide this batch, ",
                                    "so a step has ", *pins_.microbatches, "."));
  }

  void settleWhatIsNotSearched() {
    // A step that returns its gradients has those of its inputs only if it is not cut.
    const bool returnsGradients =
        request_.training && request_.training->optimizer == Optimizer::None;
    const bool searches = request_.searchesPipeline && request_.options.mode == Mode::Auto &&
                          !choices_.hasOpPins && !returnsGradients;
    if (!request_.training) pins_.pipelineSchedule = ScheduleKind::OneForwardOneBackward;
    if (searches) return;
    if (wantsZeroBubble() && pins_.pipeline.value_or(1) == 1) {
      refuse(kZeroBubble, " needs stages, and this plan has one; add --pipeline with a count from ",
             "2, or use --pipeline-schedule 1f1b");
    }
    if (!pins_.pipelineSchedule) {
      const std::optional<uint64_t> seed = request_.options.randomStrategy;
      pins_.pipelineSchedule = seed && drawsZeroBubble(*seed) ? ScheduleKind::ZeroBubble
                                                              : ScheduleKind::OneForwardOneBackward;
    }
    if (!pins_.pipeline && pins_.virtualStages > 1) {
      refuse("--virtual-stages ", *pins_.virtualStages,
             " needs stages to interleave; add --pipeline with a count from 2");
    }
    if (!pins_.pipeline) pins_.pipeline = 1;
    if (!pins_.virtualStages) pins_.virtualStages = 1;
    if (!pins_.microbatches && pins_.pipeline == 1) pins_.microbatches = 1;
  }

  // Of devices, that one stage needs a multiple of; 0 if the recipe's counts are absurd.
  int64_t recipeDevices() const {
    const int64_t tensor = request_.options.tensorParallel.value_or(1);
    const int64_t context = request_.options.contextParallel.value_or(1);
    const bool isSane = std::min(tensor, context) >= 1 && std::max(tensor, context) <= kMaxDevices;
    return isSane ? tensor * context : 0;
  }

  bool suitsRecipe(int64_t stages) const {
    return recipeDevices() > 0 && request_.devices / stages % recipeDevices() == 0;
  }

  bool suitsExperts(int64_t stages) const {
    return request_.devices / stages % pins_.expertParallel.value_or(1) == 0;
  }

  void checkPairs() const {
    if (pins_.pipeline && request_.devices % *pins_.pipeline != 0) {
      refuse("--pipeline ", *pins_.pipeline, " does not divide --devices ", request_.devices,
             "; use a count that does");
    }
    if (pins_.pipeline == 1 && pins_.virtualStages > 1) {
      refuse("--virtual-stages ", *pins_.virtualStages, " and --pipeline 1 contradict each other, ",
             "as one stage has nothing to interleave; use at least 2 stages");
    }
    if (!suitsRecipe(1)) {
      refuse(recipeFlagsOf(request_), " does not divide --devices ", request_.devices,
             "; use counts whose product does");
    }
    if (pins_.pipeline && !suitsRecipe(*pins_.pipeline)) {
      refuse(recipeFlagsOf(request_), " and --pipeline ", *pins_.pipeline,
             " together do not divide --devices ", request_.devices,
             "; use counts whose product does");
    }
    if (const int64_t stages = pins_.pipeline.value_or(1); !suitsExperts(stages)) {
      refuse("--expert-parallel ", *pins_.expertParallel, " does not divide ",
             stages == 1 ? concat("--devices ", request_.devices)
                         : concat("the ", request_.devices / stages, " devices of each of ", stages,
                                  " stages"),
             "; use a count that does", stages == 1 ? "" : ", or fewer stages");
    }
  }

  void makeRoomForChunks(int64_t chunks) {
    if (chunks == 1) return;
    const auto most = [&] { return mostChunksOf(model_.units(choices_.grain), choices_.segment); };
    if (choices_.segment == Segment::Cost && chunks > most()) choices_.grain = Grain::Ops;
    if (keepsCut_) takeSavedCut();
    if (!choices_.savedCut.empty() || chunks <= most()) return;
    std::string flags = concat("--pipeline ", *pins_.pipeline);
    if (pins_.virtualStages > 1) flags += concat(" --virtual-stages ", *pins_.virtualStages);
    if (choices_.segment == Segment::Cost) {
      refuse(flags, " makes ", chunks, " chunks, and the model has only ", most(),
             most() == 1 ? " op" : " ops", " to share among them; use fewer");
    }
    refuse(flags, " makes ", chunks, " chunks, and --segment ", nameOf(choices_.segment),
           " can fill only ", most(), "; use fewer, or --segment cost");
  }

  void takeSavedCut() {
    const auto cutAt = [&](Grain grain) {
      choices_.grain = grain;
      return savedCutOf(model_.whole(), model_.units(grain), *request_.checkpoint,
                        request_.checkpointName);
    };
    // A file that knows fewer blocks may cut inside one, and yet have left masks to their readers.
    const Grain finest =
        request_.checkpoint->blockCount < model_.blockCount() ? Grain::OpsButTables : Grain::Ops;
    std::optional<Cut> cut = cutAt(std::min(choices_.grain, finest));
    if (!cut) cut = cutAt(finest);
    choices_.savedCut = cut.value_or(Cut());
  }

  void listStages() {
    const int64_t each = pins_.virtualStages.value_or(1);
    const int64_t most = mostChunksOf(model_.units(choices_.grain), choices_.segment) / each;
    const bool needsStages = each > 1 || wantsZeroBubble();
    for (int64_t stages : divisorsOf(request_.devices)) {
      if (stages == 1 ? needsStages
                      : stages > most || !suitsRecipe(stages) || !suitsExperts(stages))
        continue;
      // A recipe gives the batch the rest of the devices, if that can be made to fit.
      (hasRecipe() && stages > 1 && !needsStages ? choices_.spareStages : choices_.stages)
          .push_back(stages);
    }
    if (!choices_.stages.empty()) return;
    if (each == 1) {
      refuse(kZeroBubble, ": --devices ", request_.devices, " leave no pipeline of at least 2 ",
             "stages for this model and recipe; use --pipeline-schedule 1f1b, or add --pipeline");
    }
    refuse(
        "--virtual-stages ", each, " and --devices ", request_.devices, " leave no pipeline of ",
        "at least 2 stages that the model can fill; use fewer virtual stages, or add --pipeline");
  }

  const PlanRequest& request_;
  ModelViews& model_;
  v1::PlanOptions pins_;
  bool keepsCut_ = false;
  PipelineChoices choices_;
};

}  // namespace

PipelineChoices choosePipelines(const PlanRequest& request, ModelViews& model,
                                bool heedsModelPins) {
  return Chooser(request, model, heedsModelPins).choose();
}

std::vector<Pipeline> pipelinesFor(const PipelineChoices& choices, const Units& units,
                                   int64_t stages, int64_t microbatches) {
  if (stages == 1) return {{.microbatches = microbatches}};
  const int64_t most = choices.virtualStages.value_or(
      std::clamp<int64_t>(mostChunksOf(units, choices.segment) / stages, 1, kMostVirtualStages));
  std::vector<Pipeline> all;
  for (const ScheduleKind kind : {ScheduleKind::OneForwardOneBackward, ScheduleKind::ZeroBubble}) {
    if (choices.schedule.value_or(kind) != kind) continue;
    for (int64_t each = choices.virtualStages.value_or(1); each <= most; ++each)
      all.push_back({stages, each, microbatches, kind});
  }
  return all;
}

Shape microbatchesFor(const PipelineChoices& choices, const GraphFacts& whole) {
  return choices.microbatches ? Shape{*choices.microbatches}
                              : divisorsOf(std::max<int64_t>(whole.rows, 1));
}

bool suitsBatch(const PipelineChoices& choices, const GraphFacts& whole, int64_t stages,
                int64_t microbatches, int64_t slices) {
  if (choices.microbatches) return true;
  const auto hasRows = [&](int64_t count) { return count == 1 || whole.rows / count >= slices; };
  if (!hasRows(microbatches)) return false;
  return microbatches >= stages ||
         llvm::none_of(microbatchesFor(choices, whole),
                       [&](int64_t more) { return more > microbatches && hasRows(more); });
}

}  // namespace partita::passes

#include "strategy/formats/foreign_layout.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

#include "base/support/error.h"
#include "strategy/formats/placement.h"
#include "strategy/plan/mesh.h"

namespace partita {
namespace {

double distance(int64_t first, int64_t second) {
  return std::abs(std::log(static_cast<double>(first) / static_cast<double>(second)));
}

std::string degreesOf(const ForeignLayout& layout) {
  return concat("data ", layout.data, " x tensor ", layout.tensor, " x context ", layout.context);
}

class Translator {
 public:
  Translator(const Plan& plan, ForeignSystem system)
      : plan_(plan), name_(nameOf(system)), isMegatron_(system == ForeignSystem::Megatron) {}

  NearestLayout translate() {
    readPlan();
    nearest_ = own_;
    chooseDegrees();
    chooseLayers();
    chooseAttention();
    if (own_.hasExperts) chooseExpertDegrees();
    if (isMegatron_) {
      fitMegatron();
    } else {
      fitTorchtitan();
    }
    if (nearest_.recompute == Recompute::Selective) {
      loseWork("The plan's selective recomputation covers norms and elementwise ops; ", name_,
               isMegatron_ ? "'s covers the norms." : "'s also covers every other product.");
    }
    noteJob();
    ForeignLayout rescheduled = own_;
    rescheduled.pipeline.schedule = nearest_.pipeline.schedule;
    return {nearest_, losses_, keepsWork_ && rescheduled == nearest_};
  }

 private:
  template <class... Parts>
  void lose(const Parts&... parts) {
    losses_.push_back(concat(parts...));
  }
  // For a change that the layout's own fields do not show.
  template <class... Parts>
  void loseWork(const Parts&... parts) {
    lose(parts...);
    keepsWork_ = false;
  }
  template <class... Parts>
  [[noreturn]] void refusePlan(const Parts&... parts) const {
    refuse("the plan has no layout for ", name_, ": ", parts...);
  }

  void readPlan() {
    if (!plan_.training) {
      refusePlan("it is for ", plan_.generation ? "generation" : "inference",
                 ", and that system trains; plan with --train");
    }
    const std::optional<Parallelism> parallelism = parallelismOf(plan_);
    const std::optional<AttentionShape> attention = attentionShapeOf(plan_);
    if (!parallelism || !attention) {
      refusePlan("it does not say how a transformer's products and attention are split; plan a ",
                 "transformer with fused attention, or load an edited file and save it again");
    }
    keyHeads_ = attention->keyHeads;
    const int64_t batch = attention->rows * plan_.pipeline.microbatches;
    if (batch > INT32_MAX || (plan_.dims.contains("batch") && plan_.dims.at("batch") != batch)) {
      refusePlan("its placements are not those of its batch; load it and save it again");
    }
    const auto chunks = plan_.otherOptions.find("--overlap-chunks");
    const bool staysWhole = chunks != plan_.otherOptions.end() && chunks->second.at(0) == "1";
    own_ = {.data = parallelism->data * parallelism->copies,
            .tensor = parallelism->tensor,
            .context = parallelism->context,
            .pipeline = plan_.pipeline,
            .layers = std::vector<int64_t>(plan_.pipeline.chunks()),
            .batch = batch,
            .sequence = attention->positions,
            .contextAttention = contextAttentionOf(plan_).value_or(ContextAttention::Ring),
            .isSequenceParallel = parallelism->tensor > 1 && splitsMostNormsOverAll(),
            .overlapsProducts = parallelism->tensor > 1 && !staysWhole,
            .zero = plan_.training->zero.value_or(0),
            .recompute = plan_.training->recompute.value_or(Recompute::None),
            .dtype = plan_.dtype,
            .hasExperts = hasExperts(plan_),
            .expert = parallelism->expert,
            .expertTensor = parallelism->expertTensor};
    if (parallelism->isMixed) {
      loseWork("The plan splits its layers' products in several ways; all now take the main one.");
    }
    if (parallelism->copies > 1) {
      loseWork("The plan's ", parallelism->copies, " copies of the work now share the batch.");
    }
    readLayers();
  }

  // Up to half may be norms of single heads, which are split with those in any case.
  bool splitsMostNormsOverAll() const {
    int64_t lead = 0;
    for (const PlannedOp& op : plan_.ops) {
      if (op.kind != "layer_norm" && op.kind != "rms_norm") continue;
      int64_t slices = 1;
      for (const Axes& axes : op.axes) slices *= plan_.mesh.size(axes);
      lead += slices == plan_.mesh.deviceCount() ? 1 : -1;
    }
    return lead > 1;
  }

  // A layer lies where its attention does.
  void readLayers() {
    std::map<int64_t, std::set<int64_t>> chunksOfBlocks;
    for (const PlannedOp& op : plan_.ops) {
      if (op.block && op.chunk) chunksOfBlocks[*op.block].insert(*op.chunk);
      if (op.kind != "attention") continue;
      if (!op.chunk && own_.layers.size() > 1) {
        refusePlan("it does not say where its layers are; load it and save it again");
      }
      ++own_.layers.at(op.chunk.value_or(0));
    }
    const auto isCut = [](const auto& block) { return block.second.size() > 1; };
    if (std::ranges::any_of(chunksOfBlocks, isCut)) {
      loseWork("The plan cuts its pipeline inside a layer; that layer now follows its attention.");
    }
  }

  bool splitsEvenly(int64_t data, int64_t tensor, int64_t context) const {
    // Both give a rank two slices of the sequence, to balance a causal mask.
    const int64_t slices = context > 1 ? 2 * context : 1;
    return own_.batch % data == 0 && keyHeads_ % tensor == 0 &&
           own_.sequence % (isMegatron_ ? slices : slices * tensor) == 0;
  }

  bool canSchedule(int64_t virtualStages, int64_t microbatches) const {
    const int64_t stages = own_.pipeline.stages;
    if (isMegatron_) return virtualStages == 1 || microbatches % stages == 0;
    return virtualStages == 1 ? microbatches >= stages
                              : microbatches % std::max<int64_t>(microbatches / stages, 1) == 0;
  }

  // The nearest degrees first; then the virtual stages; then the nearest microbatch.
  void chooseDegrees() {
    const int64_t devices = plan_.mesh.deviceCount();
    std::optional<std::tuple<double, bool, double>> best;
    const auto consider = [&](int64_t data, int64_t tensor, int64_t context) {
      // Of two that are as near, the one that leaves the sequence alone sends less.
      constexpr double kContextWeight = 1.25;
      const double away = distance(data, own_.data) + distance(tensor, own_.tensor) +
                          kContextWeight * distance(context, own_.context);
      for (const int64_t virtualStages : {own_.pipeline.virtualStages, int64_t{1}}) {
        for (const int64_t microbatches : divisorsOf(own_.batch / data)) {
          const std::tuple cost(
              away, virtualStages != own_.pipeline.virtualStages,
              distance(microbatches * data, own_.pipeline.microbatches * own_.data));
          if (!canSchedule(virtualStages, microbatches) || (best && *best <= cost)) continue;
          best = cost;
          std::tie(nearest_.data, nearest_.tensor, nearest_.context) =
              std::tuple(data, tensor, context);
          nearest_.pipeline.virtualStages = virtualStages;
          nearest_.pipeline.microbatches = microbatches;
        }
      }
    };
    for (const int64_t tensor : divisorsOf(devices)) {
      for (const int64_t context : divisorsOf(devices / tensor)) {
        const int64_t data = devices / tensor / context;
        if (splitsEvenly(data, tensor, context)) consider(data, tensor, context);
      }
    }
    if (!best) {
      refusePlan("that system splits only evenly, and ", own_.batch, " rows of ", own_.sequence,
                 " positions with ", keyHeads_, " key heads do not go into ", devices, " devices",
                 own_.pipeline.stages > 1 ? " a stage with enough microbatches" : "",
                 "; plan for another batch or another number of devices");
    }
    noteDegrees();
  }

  void noteDegrees() {
    if (degreesOf(own_) != degreesOf(nearest_)) {
      lose(name_, " cannot split this job as ", degreesOf(own_), "; it is now ",
           degreesOf(nearest_), ".");
    }
    if (own_.pipeline.virtualStages != nearest_.pipeline.virtualStages) {
      lose(name_, " cannot interleave any count of microbatches that this batch allows; the ",
           own_.pipeline.virtualStages, " virtual stages are now one.");
    }
    if (own_.pipeline.microbatches != nearest_.pipeline.microbatches) {
      lose("The plan's ", own_.pipeline.microbatches, " microbatches are now ",
           nearest_.pipeline.microbatches, ", so that they are equal and suit the schedule.");
    }
    if (nearest_.tensor != own_.tensor) {
      nearest_.isSequenceParallel = nearest_.tensor > 1;
      nearest_.overlapsProducts =
          nearest_.tensor > 1 && (own_.overlapsProducts || own_.tensor == 1);
    }
  }

  void chooseLayers() {
    std::vector<int64_t>& layers = nearest_.layers;
    const int64_t chunks = nearest_.pipeline.chunks();
    const bool hasGap = chunks > 2 && std::count(layers.begin() + 1, layers.end() - 1, 0) > 0;
    if (chunks == std::ssize(layers) && !hasGap) return;
    int64_t total = 0;
    for (const int64_t count : std::exchange(layers, {})) total += count;
    if (total < chunks) refusePlan("it has ", chunks, " chunks for ", total, " layers; plan fewer");
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      layers.push_back(sliceOf(total, chunks, chunk).size());
    }
    lose("The layers are now spread evenly over the pipeline.");
  }

  void chooseAttention() {
    if (nearest_.context == 1 || nearest_.contextAttention != ContextAttention::Heads) return;
    if (isMegatron_ && keyHeads_ / nearest_.tensor % nearest_.context == 0) return;
    nearest_.contextAttention = ContextAttention::Ring;
    lose(name_, " cannot exchange these heads over a split sequence; attention is now a ring.");
  }

  // Both split only evenly.
  bool dividesExperts(int64_t ways) const {
    return std::ranges::all_of(plan_.ops, [&](const PlannedOp& op) {
      int64_t left = op.experts.empty() ? 1 : ways;
      for (const char letter : op.experts) {
        if (const size_t factor = kFactorLetters.find(letter); factor < op.sizes.size())
          left /= std::gcd(left, op.sizes[factor]);
      }
      return left == 1;
    });
  }

  // torchtitan's experts take all of the context group, and the tensor group too unless that splits
  // each of them.
  bool canSplitExperts(int64_t expert, int64_t inner) const {
    if (isMegatron_) return true;
    if (expert == 1) return inner == nearest_.tensor;
    return (inner == 1 || inner == nearest_.tensor) &&
           expert * inner % (nearest_.tensor * nearest_.context) == 0;
  }

  void chooseExpertDegrees() {
    const int64_t devices = plan_.mesh.deviceCount();
    std::optional<double> best;
    for (const int64_t expert : divisorsOf(devices)) {
      if (!dividesExperts(expert)) continue;
      for (const int64_t inner : divisorsOf(devices / expert)) {
        const double away = distance(expert, own_.expert) + distance(inner, own_.expertTensor) +
                            distance(expert * inner, own_.expert * own_.expertTensor);
        if (!canSplitExperts(expert, inner) || (best && *best <= away)) continue;
        best = away;
        nearest_.expert = expert;
        nearest_.expertTensor = inner;
      }
    }
    if (nearest_.expert != own_.expert || nearest_.expertTensor != own_.expertTensor) {
      lose(name_, " cannot split the experts ", own_.expert, " ways and each of them ",
           own_.expertTensor, "; those counts are now ", nearest_.expert, " and ",
           nearest_.expertTensor, ".");
    }
  }

  void dropZeroBubble(const char* reason) {
    if (!nearest_.pipeline.splitsBackward()) return;
    nearest_.pipeline.schedule = ScheduleKind::OneForwardOneBackward;
    lose(name_, " has no zero-bubble schedule", reason, "; it is now 1F1B.");
  }

  void dropOverlap(const char* reason) {
    if (!std::exchange(nearest_.overlapsProducts, false)) return;
    lose(name_, " does not overlap products with their collectives ", reason, ".");
  }

  void fitMegatron() {
    dropZeroBubble("");
    if (nearest_.isSequenceParallel && own_.sequence % (nearest_.tensor * nearest_.context) != 0) {
      nearest_.isSequenceParallel = false;
      lose("The sequence does not split evenly for sequence parallelism, which is now off.");
    }
    if (!nearest_.isSequenceParallel) dropOverlap("without sequence parallelism");
  }

  void fitTorchtitan() {
    if (nearest_.pipeline.virtualStages == 1) dropZeroBubble(" without virtual stages");
    if (nearest_.pipeline.splitsBackward()) dropOverlap("under a zero-bubble schedule");
    if (nearest_.tensor > 1 && !std::exchange(nearest_.isSequenceParallel, true)) {
      lose("torchtitan always splits the norms among tensor-parallel ranks; the plan does not.");
    }
    const bool isOnlyData = nearest_.data == plan_.devices();
    const bool hasCopies = nearest_.data * nearest_.context > 1;
    if (hasCopies && nearest_.zero < 3 && (nearest_.zero > 0 || !isOnlyData)) {
      // Only a pipeline puts off its gradients' sum to the last microbatch.
      nearest_.zero = nearest_.pipeline.stages > 1 ? 1 : 2;
      if (nearest_.zero != own_.zero) {
        lose("ZeRO ", own_.zero, " is now FSDP that keeps its gathered parameters, which sends ",
             "what ZeRO ", nearest_.zero, " does.");
      }
    }
    if (nearest_.dtype != DType::F32 && !hasCopies && !isOnlyData) {
      nearest_.dtype = DType::F32;
      lose("torchtitan mixes precisions only with data or context parallelism; this runs in f32.");
    } else if (nearest_.dtype == DType::F16) {
      nearest_.dtype = DType::BF16;
      lose("torchtitan does not train in f16; it is now bf16.");
    }
  }

  void noteJob() {
    const TrainingJob& job = *plan_.training;
    std::string flags;
    const auto add = [&](bool differs, const char* flag) {
      if (differs) flags += concat(flags.empty() ? "" : ", ", flag);
    };
    add(job.loss != Loss::CausalLm, "--loss");
    add(job.optimizer != Optimizer::AdamW, "--optimizer");
    add(!job.frozen.empty(), "--freeze");
    add(!job.trainable.empty(), "--trainable");
    add(job.dropout.has_value(), "--dropout");
    add(job.routerLoss.has_value(), "--router-loss");
    add(job.lossChunks.has_value(), "--loss-chunks");
    if (!flags.empty()) lose("Only the layout is written, without the plan's ", flags, ".");
  }

  const Plan& plan_;
  const char* name_;
  bool isMegatron_;
  int64_t keyHeads_ = 1;
  ForeignLayout own_, nearest_;
  std::vector<std::string> losses_;
  bool keepsWork_ = true;
};

}  // namespace

const char* nameOf(ForeignSystem system) {
  return system == ForeignSystem::Megatron ? "Megatron-LM" : "torchtitan";
}

NearestLayout nearestLayout(const Plan& plan, ForeignSystem system) {
  return Translator(plan, system).translate();
}

}  // namespace partita

// The charges of the step that passes/autodiff builds.

#include <cmath>

#include "base/program/buckets.h"
#include "passes/autodiff/activity.h"
#include "passes/plan/facts/trial_products.h"
#include "passes/plan/pricing/fp8_charges.h"
#include "passes/plan/pricing/recalls.h"
#include "passes/plan/pricing/weight_buckets.h"

namespace partita::passes {
namespace {

using Kernel = ir::KernelKind;
using When = Charge::When;
using Keeps = Charge::Keeps;
using enum Charge::Kind;

constexpr int64_t kWide = 4;  // The bytes of an f32.

class TrainingCharges {
 public:
  TrainingCharges(const GraphFacts& graph, std::vector<const TrialOp*> trial,
                  const TrainingJob& job, const Pipeline& pipeline, bool overlaps,
                  const CostModel& model)
      : graph_(graph),
        job_(job),
        isForGpus_(model.cluster().isGpu()),
        step_{.job = job,
              .microbatches = pipeline.microbatches,
              .isPipelined = pipeline.stages > 1,
              .putsOffWeights = pipeline.splitsBackward(),
              .isRecomputed = std::vector<bool>(graph.ops.size()),
              .isSaved = std::vector<bool>(graph.ops.size()),
              .trial = std::move(trial)},
        recalls_(findRecalls(graph, step_)),
        buckets_(graph, step_, overlaps, model),
        nextUpdate_(2 * static_cast<int>(graph.ops.size())) {
    step_.moments =
        nextUpdate_ + 1 + llvm::count_if(graph.values, std::mem_fn(&ValueFacts::isTrained));
  }

  StepCharges build() {
    for (index_ = 0; index_ < std::ssize(graph_.values); ++index_) {
      step_.charges.emplace_back();
      addForward();
      if (!recalls().empty()) addRecalls();
      if (value().producer >= 0) addSavedBeside();
      if (value().isTrained()) {
        addParameterGradient();
        addUpdate(nextUpdate_++);
      } else if (value().hasGradient) {
        addGradient();
      }
      addLossChunks();
    }
    chargeFp8Codes(graph_, step_);
    spreadOverStages(graph_, step_);
    return std::move(step_);
  }

 private:
  const ValueFacts& value() const { return graph_.values[index_]; }
  const std::vector<Recall>& recalls() const { return recalls_[index_]; }
  Place held() const { return {Place::Kind::Held, index_}; }
  Place optimizer() const { return {Place::Kind::Optimizer, index_}; }
  bool isAgain() const { return value().producer >= 0 && step_.isRecomputed[value().producer]; }
  const TrialPart& trialOf(const Place& part) const {
    return step_.trial[part.index]->parts[part.operand];
  }
  void add(const Charge& charge) { step_.charges.back().push_back(charge); }

  // Readers that lie alike share a reshard. That is usual for the products or the slices of one
  // value, and for a parameter's readers, so one of them leads and the others name it as their
  // twin.
  void addShared(std::vector<Charge> charges) {
    std::map<std::string_view, Charge*> leaders;
    for (Charge& charge : charges) {
      const bool isMain = value().mainUse && value().mainUse->op == charge.place.index;
      if (isMain) leaders.try_emplace("", &charge);
    }
    for (Charge& charge : charges) {
      if (charge.place.kind == Place::Kind::Result || value().isSideTable) continue;
      // Each chunk has its own copy of a tied weight and of its gradient.
      if (step_.isPipelined && value().mainUse &&
          graph_.ops[charge.place.index].part != graph_.ops[value().mainUse->op].part)
        continue;
      const std::string& kind = graph_.ops[charge.place.index].kind;
      if (value().mainUse ? leaders.empty() : kind != "dot" && kind != "slice") continue;
      Charge* leader =
          leaders.try_emplace(value().mainUse ? "" : std::string_view(kind), &charge).first->second;
      if (leader == &charge) continue;
      charge.twin = leader->place;
      charge.hasSibling = !value().mainUse;
      leader->begin = std::min(leader->begin, charge.begin);
      leader->end = std::max(leader->end, charge.end);
    }
    if (value().dependsOnInputs) shareAmongExperts(graph_, charges);
    llvm::append_range(step_.charges.back(), charges);
  }

  bool isSavedView(int op) const {
    return step_.isSaved[op] && graph_.ops[op].kernel.kind == Kernel::View &&
           !step_.trial[op]->isStored && graph_.ops[op].operands[0] != kMadeInPlace;
  }

  // The moment until which the backward pass needs a result, or a view of it; or 0.
  int endOfSaving(int index) const {
    const ValueFacts& result = graph_.values[index];
    int end = step_.isSaved[result.producer] ? lastMomentOf(recalls_[index]) + 1 : 0;
    for (const Use& use : result.uses) {
      if (isSavedView(use.op)) end = std::max(end, endOfSaving(graph_.ops[use.op].result));
    }
    return end;
  }

  void addForward() {
    Charge buffer = heldBuffer(graph_, index_, step_);
    if (value().producer >= 0) {
      add(sendToHeld(graph_, index_, step_));
      if (value().isOutput) buffer.end = static_cast<int>(graph_.ops.size());
      buffer.end = std::max(buffer.end, endOfSaving(index_));
      // A view that lies as it is made takes no memory of its own.
      if (isSavedView(value().producer)) {
        buffer.other = buffer.twin = Place{Place::Kind::Result, value().producer};
      }
    }
    add(buffer);
    std::vector<Charge> fetches;
    for (size_t use = 0; use < value().uses.size(); ++use) {
      Charge& fetch = fetches.emplace_back(fetchFor(graph_, index_, use, step_));
      if (!value().mainUse) continue;
      fetch.begin = buckets_.startBefore(fetch.begin, 1);
      fetch.overlap = buckets_.ofGather(value(), fetch.place.index, Phase::Forward);
    }
    addShared(std::move(fetches));
  }

  void addRecalls() {
    if (isAgain()) addRecomputed();
    std::vector<Charge> fetches;
    std::vector<Charge> copies;
    for (const Recall& recall : recalls()) {
      const int op = recall.place.index;
      const bool isOperand = recall.place.kind == Place::Kind::Read;
      const int early =
          value().mainUse ? step_.backwardMomentOf(buckets_.endAfter(op)) : recall.first;
      fetches.push_back(
          {.kind = Fetch,
           .place = recall.place,
           .other = held(),
           .elementBytes = value().elementBytes,
           .begin = std::min(early, recall.first),
           .end = recall.last + 1,
           .phase = Phase::Backward,
           .when = isOperand && !isAgain() ? When::IfGathered : When::Always,
           .sharers = value().isSideTable ? std::ssize(recalls()) : 1,
           .overlap = value().mainUse ? buckets_.ofGather(value(), op, Phase::Backward) : Overlap(),
           .isRepeat = isAgain()});
      // What is not gathered is kept as the reader had it.
      if (!isOperand || isAgain() || value().isSideTable) continue;
      copies.push_back({.place = recall.place,
                        .other = held(),
                        .elementBytes = value().elementBytes,
                        .begin = op + 1,
                        .end = recall.last + 1,
                        .memory = &MemoryUse::activations,
                        .when = When::UnlessGathered,
                        .twin = held()});
    }
    addShared(std::move(fetches));
    addShared(std::move(copies));
    addSavedTable();
  }

  // Choices that are not gathered again keep the table that was made of them.
  void addSavedTable() {
    constexpr int64_t kBytesForSlot = 3 * sizeof(int32_t);
    const Recall& first = recalls().front();
    const OpFacts& reader = graph_.ops[first.place.index];
    if (!llvm::isa<ir::RoutingOp>(reader.op) || reader.operands.back() != index_) return;
    add({.place = first.place,
         .other = held(),
         .elementBytes = kBytesForSlot,
         .begin = first.place.index + 1,
         .end = lastMomentOf(recalls()) + 1,
         .memory = &MemoryUse::activations,
         .when = When::UnlessGathered});
  }

  void addRecomputed() {
    Charge send = sendToHeld(graph_, index_, step_);
    send.begin = firstMomentOf(recalls());
    send.end = send.begin + 1;
    send.phase = Phase::Backward;
    send.isRepeat = true;
    add(send);
    // A view keeps what it looks at, and a forward kernel may be the one that computes it again.
    const TrialOp& trial = *step_.trial[value().producer];
    const bool isView = graph_.ops[value().producer].kernel.kind == Kernel::View;
    const bool isForGradient = llvm::any_of(recalls(), std::mem_fn(&Recall::isForGradient));
    if (!trial.isStoredAgain && !(isForGradient && (isView || trial.isStored))) return;
    const bool isEarly = trial.isStoredTwice && !trial.isStoredAgain && !step_.isPipelined;
    int begin = isEarly ? value().producer : send.begin;
    // Rows are too large to count twice, so a view of them takes over from what it looks at.
    const int viewed =
        isView && value().routed ? graph_.ops[value().producer].operands[0] : kMadeInPlace;
    if (viewed != kMadeInPlace && graph_.values[viewed].routed && !trial.isStoredAgain) {
      if (step_.isRecomputed[graph_.values[viewed].producer])
        begin = std::min(lastMomentOf(recalls_[viewed]) + 1, lastMomentOf(recalls()));
    }
    add({.place = held(),
         .elementBytes = value().elementBytes,
         .begin = begin,
         .end = lastMomentOf(recalls()) + 1,
         .memory = &MemoryUse::activations});
  }

  void addSavedBeside() {
    const int op = value().producer;
    std::vector<std::pair<int64_t, int64_t>> kept = graph_.ops[op].gradient.savedResults;
    if (const double copied = step_.trial[op]->copiedBytes; copied > 0)
      kept.emplace_back(std::ceil(copied), std::max(1 / copied, 1.0));
    for (const auto& [width, elements] : kept) {
      add({.place = {Place::Kind::Result, op},
           .elementBytes = width,
           .begin = isAgain() ? firstMomentOf(recalls()) : op,
           .end = step_.backwardMomentOf(op) + 1,
           .memory = &MemoryUse::activations,
           .sharers = elements});
    }
  }

  // The charge, once for the part of each reader that gives one.
  std::vector<Charge> forEachPart(Charge charge) const {
    std::vector<Charge> charges;
    for (const Use& use : value().uses) {
      if (!graph_.ops[use.op].gradient.gives(use.operand)) continue;
      charge.place = {Place::Kind::Part, use.op, use.operand};
      charges.push_back(charge);
    }
    return charges;
  }

  // When all the parts of the value's gradient have been made.
  int momentOfSum() const {
    const bool isResult = value().producer >= 0;
    return step_.backwardMomentOf(isResult ? value().producer : value().uses.front().op);
  }

  void addGradient() {
    if (value().uses.empty()) return;
    const int producer = value().producer;
    const int moment = momentOfSum();
    const std::vector<Charge> parts = forEachPart({.elementBytes = value().elementBytes,
                                                   .end = moment + 1,
                                                   .memory = &MemoryUse::activations});
    for (Charge part : parts) {
      // A part that is not stored stands for what its reader's kernel will still need. One that a
      // pipeline's backward piece makes cannot take the place of what lies in a slot.
      const TrialPart& trial = trialOf(part.place);
      const bool takesMore = trial.isStored && (!trial.overwrites || step_.isPipelined);
      const int reader = part.place.index;
      part.begin = takesMore ? std::max(step_.backwardMomentOf(reader + trial.lead), step_.turn())
                             : step_.backwardMomentOf(reader) + 1;
      part.padding = Charge::Padding::Possible;
      // One kernel makes the parts of a routed value's gradient, and adds them up.
      const bool isInSum = value().routed && part.place.index != parts.back().place.index;
      if (part.begin < part.end && (!isInSum || trial.isStored)) add(part);
    }
    std::vector<Charge> sends =
        forEachPart({.kind = Send,
                     .other = producer >= 0 ? Place{Place::Kind::Result, producer} : held(),
                     .begin = moment,
                     .end = moment + 1,
                     .phase = Phase::Backward});
    for (Charge& send : sends) {
      const bool isWide = !value().dependsOnInputs ||
                          graph_.ops[send.place.index].gradient.gifts[send.place.operand] ==
                              GradientFacts::Gift::SumOfBroadcast;
      send.elementBytes = isWide ? kWide : value().elementBytes;
      // It sets off as soon as its part is made.
      send.begin = step_.backwardMomentOf(send.place.index);
      send.unfusing = trialOf(send.place).unfusing;
      send.slicesInPlace = producer >= 0 && !graph_.ops[producer].kernel.isLibraryCall();
    }
    addShared(std::move(sends));
    if (producer >= 0) return;
    add({.place = held(),
         .elementBytes = kWide,
         .begin = moment,
         .end = step_.moments,
         .memory = &MemoryUse::activations});
  }

  void addLossChunks() {
    for (Charge& charge : step_.charges.back()) {
      if (charge.kind == Buffer) charge.sharers *= value().chunks;
    }
    if (value().chunks > 1) return;
    // A row's loss and its best class wait in their chunks' buffers to be joined.
    if (const int op = value().producer; op >= 0 && graph_.ops[op].chunks > 1) {
      const auto head =
          llvm::find_if(graph_.ops, [](const OpFacts& each) { return each.chunks > 1; });
      add({.place = {Place::Kind::Result, op},
           .elementBytes = value().elementBytes + byteWidth(DType::I64),
           .begin = op,
           .end = step_.backwardMomentOf(static_cast<int>(head - graph_.ops.begin())) + 1,
           .memory = &MemoryUse::activations});
    }
    if (!value().hasGradient) return;
    for (Charge part : forEachPart({.memory = &MemoryUse::activations})) {
      const OpFacts& reader = graph_.ops[part.place.index];
      if (reader.chunks == 1) continue;
      // Rows are sliced for the chunks, and their gradients are put together again. A weight's are
      // added up in f32, and each chunk's product reads the sum so far and writes the next.
      part.elementBytes = 2 * (value().dependsOnInputs ? value().elementBytes : kWide);
      // All that stays while one chunk after another makes its logits and their gradient.
      part.begin = graph_.values[reader.result].isRemade ? step_.turn() : part.place.index;
      part.end = step_.backwardMomentOf(part.place.index) + 1;
      add(part);
      const int64_t passes = value().dependsOnInputs ? 1 : reader.chunks - 1;
      add({.kind = Pass,
           .place = part.place,
           .elementBytes = passes * part.elementBytes,
           .phase = Phase::Backward,
           .launches = 0});
    }
  }

  bool partsMayWait() const { return gradientWaits(step_.loops(), job_); }

  // A part that moves between ranks is made in f32, and so the gradient is f32 too.
  void addWidening(int moment, int end, When isSent) {
    const int64_t extra = kWide - value().elementBytes;
    if (extra == 0) return;
    std::vector<Charge> parts = forEachPart({.other = optimizer(),
                                             .elementBytes = extra,
                                             .end = end,
                                             .when = isSent,
                                             .twin = optimizer()});
    for (Charge& part : parts) {
      // A table's sums are f32 to start with.
      const bool isLookup = graph_.ops[part.place.index].kernel.kind == Kernel::Lookup;
      part.begin = step_.backwardMomentOf(part.place.index) + (isLookup ? 1 : 0);
      if (part.begin < part.end) add(part);
    }
    // Its product writes that much more, of which its arithmetic hides half.
    for (const Charge& pass : forEachPart({.kind = Pass,
                                           .other = optimizer(),
                                           .elementBytes = extra / 2,
                                           .phase = Phase::Backward,
                                           .when = isSent,
                                           .twin = optimizer(),
                                           .launches = 0}))
      add(pass);
    if (step_.loops() || parts.empty()) return;
    const auto isMain = [&](const Charge& part) { return part.place.index == value().mainUse->op; };
    const auto main = llvm::find_if(parts, isMain);
    const Place made = (main == parts.end() ? parts.front() : *main).place;
    add({.place = optimizer(),
         .other = made,
         .elementBytes = extra,
         .begin = moment,
         .end = step_.moments,
         .memory = &MemoryUse::gradients,
         .twin = made});
    // The norm and the update read it.
    add({.kind = Pass,
         .place = optimizer(),
         .other = made,
         .elementBytes = 2 * extra,
         .phase = Phase::Update,
         .twin = made});
  }

  // A call adds its part to the sum itself, so `adding` is only for a part that moves first.
  void addWrittenInPlace(const Use& use, When isSent, Charge& adding) {
    const Place part{Place::Kind::Part, use.op, use.operand};
    adding.when = isSent;
    if (!partsMayWait()) adding.other = adding.twin = part;
    Charge writing{
        .kind = Pass, .place = part, .elementBytes = kWide, .phase = Phase::Update, .launches = 0};
    const bool isTable = graph_.ops[use.op].kernel.kind == Kernel::Lookup;
    // A table is cleared once a step, or for each part that moves.
    if (isTable) add(writing);
    if (!step_.loops()) return;
    writing.phase = Phase::Backward;
    writing.other = optimizer();
    if (isTable) {
      writing.twin = optimizer();
      writing.when = isSent;
      add(writing);
      return;
    }
    // The product reads the sum, and writes more, as in addWidening.
    writing.elementBytes += (kWide - value().elementBytes) / 2;
    if (partsMayWait()) {
      writing.when = When::UnlessGathered;
    } else {
      // No condition says that a part stays. One that moves pays that much less for its kernel.
      writing.place = optimizer();
      writing.other.reset();
      adding.elementBytes -= writing.elementBytes;
    }
    add(writing);
  }

  void addParameterGradient() {
    const int moment = momentOfSum();
    // Its sum sets off once its op has freed what it read, and may run beside later kernels.
    const int lastBeside = buckets_.startBefore(value().uses.front().op, kBucketsInFlight);
    const int end = std::max(step_.backwardMomentOf(lastBeside), moment + 1) + 1;
    const bool loops = step_.loops();
    const When isSent = partsMayWait() ? When::IfGathered : When::Always;
    const Use& use = value().uses.front();
    const bool mayAddInPlace = addsUpInPlace(graph_, graph_.ops[use.op], use.operand);
    for (Charge part : forEachPart({.elementBytes = value().elementBytes, .end = end})) {
      part.begin = step_.backwardMomentOf(part.place.index);
      // A lone part that lies right is the gradient.
      if (loops ? mayAddInPlace : value().uses.size() == 1) part.other = part.twin = optimizer();
      if (mayAddInPlace) part.when = isSent;
      add(part);
    }
    if (!isForGpus_ && value().uses.size() > 1) {
      // The sum of its parts, which only a GPU's kernel writes over one of them.
      add({.place = {Place::Kind::Part, value().mainUse->op, value().mainUse->operand},
           .elementBytes = kWide,
           .begin = moment,
           .end = end});
    }
    addWidening(moment, end, isSent);
    addShared(forEachPart({.kind = Send,
                           .other = optimizer(),
                           .elementBytes = kWide,
                           .begin = moment + 1,
                           .end = end,
                           .phase = Phase::Backward,
                           .keeps = loops ? Keeps::Targets : Keeps::Between,
                           .when = isSent,
                           .overlap = buckets_.ofSum(value())}));
    Charge total{.place = optimizer(),
                 .elementBytes = gradientBytesOf(value(), step_),
                 .begin = loops ? 0 : moment,
                 .end = step_.moments,
                 .memory = &MemoryUse::gradients};
    Charge adding{.kind = Pass,
                  .place = optimizer(),
                  .elementBytes = value().elementBytes + 2 * kWide,
                  .phase = Phase::Backward};
    if (mayAddInPlace) addWrittenInPlace(use, isSent, adding);
    if (partsMayWait()) {
      total.other = adding.other = optimizer();
      addShared(forEachPart(total));
      addShared(forEachPart(adding));
      return;
    }
    add(total);
    if (loops) add(adding);
  }

  void addUpdate(int moment) {
    const auto addPass = [&](const Place& place, int64_t bytes,
                             const std::optional<Place>& twin = {}) {
      add({.kind = Pass,
           .place = place,
           .other = twin,
           .elementBytes = bytes,
           .phase = Phase::Update,
           .twin = twin,
           // On a GPU, equal kernels share a launch.
           .launches = isForGpus_ ? 1.0 / static_cast<double>(value().equalParameters) : 1});
    };
    Charge move{.kind = Send,
                .other = optimizer(),
                .elementBytes = kWide,
                .begin = moment,
                .end = moment + 1,
                .phase = Phase::Update,
                .when = When::UnlessGathered,
                .overlap = buckets_.ofUpdate(value())};
    if (partsMayWait()) addShared(forEachPart(move));
    const int64_t gradient = gradientBytesOf(value(), step_);
    const int64_t state = optimizerBytesOf(value(), job_);
    const int64_t own = value().elementBytes;
    addPass(optimizer(), gradient);  // For the norm.
    // Two numbers: the parameter's decay, and its part of the norm.
    const Charge number{.place = optimizer(),
                        .elementBytes = kWide,
                        .end = step_.moments,
                        .memory = &MemoryUse::activations,
                        .sharers = std::max<int64_t>(elementCount(value().shape), 1)};
    add(number);
    add(number);
    if (job_.optimizer == Optimizer::None) {
      addPass(optimizer(), gradient + kWide);
      add({.place = optimizer(),
           .elementBytes = kWide,
           .begin = moment,
           .end = step_.moments,
           .memory = &MemoryUse::gradients});
      return;
    }
    add({.place = optimizer(),
         .elementBytes = state,
         .end = step_.moments,
         .memory = &MemoryUse::optimizerState});
    addPass(optimizer(), gradient + 2 * state + (own == kWide ? 2 * own : own));
    // The new slices are gathered, and then put in their place.
    add({.kind = Fetch,
         .place = held(),
         .other = optimizer(),
         .elementBytes = own,
         .begin = moment,
         .end = moment + 1,
         .phase = Phase::Update,
         .overlap = buckets_.ofUpdate(value())});
    addPass(held(), 2 * own, optimizer());
  }

  const GraphFacts& graph_;
  const TrainingJob& job_;
  bool isForGpus_;
  StepCharges step_;
  std::vector<std::vector<Recall>> recalls_;
  WeightBuckets buckets_;
  int nextUpdate_;
  int index_ = 0;  // Of the value in hand.
};

}  // namespace

StepCharges trainingStep(const GraphFacts& graph, std::vector<const TrialOp*> trial,
                         const TrainingJob& job, const Pipeline& pipeline, bool overlaps,
                         const CostModel& model) {
  return TrainingCharges(graph, std::move(trial), job, pipeline, overlaps, model).build();
}

int64_t optimizerBytesOf(const ValueFacts& parameter, const TrainingJob& job) {
  if (job.optimizer == Optimizer::None) return 0;
  return (parameter.elementBytes == kWide ? 0 : kWide) + factsOf(job.optimizer).moments * kWide;
}

int64_t gradientBytesOf(const ValueFacts& parameter, const StepCharges& step) {
  return step.loops() ? kWide : parameter.elementBytes;
}

}  // namespace partita::passes

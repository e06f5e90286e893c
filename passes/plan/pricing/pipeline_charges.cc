// What a pipeline adds to a step's charges, and which stages bear each charge.

#include "passes/plan/pricing/pipeline_charges.h"

#include "passes/plan/pricing/stage_loads.h"

namespace partita::passes {
namespace {

using Holding = Charge::Holding;

Holding holdingOf(const StepCharges& step, const Charge& charge) {
  if (charge.end == step.moments && !charge.isMove()) return Holding::Kept;
  const bool spansTurn = charge.begin < step.turn() && charge.end > step.turn();
  return step.job && spansTurn ? Holding::Saved : Holding::Passing;
}

// The backward pass finds a result in the chunk that reads it, which need not have made it.
bool moveToReader(const GraphFacts& graph, const StepCharges& step, std::vector<Charge>& charges) {
  for (Charge& charge : charges) {
    if (charge.holding != Holding::Saved || charge.place.kind != Place::Kind::Held) continue;
    const int reader = step.backwardMomentOf(charge.end - 1);
    const int made = std::exchange(charge.part, graph.ops[reader].part);
    return made != charge.part;
  }
  return false;
}

void addMessages(const GraphFacts& graph, int index, StepCharges& step) {
  const ValueFacts& value = graph.values[index];
  std::vector<Charge>& charges = step.charges[index];
  const bool isSavedThere = moveToReader(graph, step, charges);
  const Charge any{.place = {Place::Kind::Held, index}, .elementBytes = value.elementBytes};
  const auto hold = [&](int part, Holding holding) {
    Charge& buffer = charges.emplace_back(any);
    buffer.end = step.moments;
    buffer.memory = &MemoryUse::activations;
    buffer.part = part;
    buffer.holding = holding;
  };
  const auto send = [&](int part, Phase phase) {
    hold(part, Holding::Sent);
    Charge& message = charges.emplace_back(any);
    message.kind = Charge::Kind::Message;
    message.phase = phase;
    message.part = part;
    message.account = Account::Message;
  };
  send(value.parts.leaving, Phase::Forward);
  hold(isSavedThere ? value.parts.relayed : value.parts.arriving, Holding::Saved);
  // A message comes before its forward task, and stays until the chunk's last.
  hold(value.parts.arriving, Holding::Received);
  if (!value.hasGradient) return;
  send(value.parts.arriving, Phase::Backward);
  hold(value.parts.leaving, Holding::Returned);
}

// A product whose weight's gradient a zero-bubble schedule puts off. The other schedule's loads
// make nothing of these accounts and holdings, so its charges give bounds for both.
class PutOff {
 public:
  PutOff(const GraphFacts& graph, StepCharges& step, int op)
      : graph_(graph), step_(step), op_(op) {}

  void add(int weight, int operand) {
    const OpFacts& dot = graph_.ops[op_];
    for (Charge& charge : step_.charges[dot.operands[weight]]) {
      if (charge.phase == Phase::Backward && charge.kind != Charge::Kind::Fetch)
        charge.account = Account::Weights;
    }
    keepGradient(dot.result);
    const int read = dot.operands[operand], producer = graph_.values[read].producer;
    if (producer >= 0 && step_.isRecomputed[producer]) {
      keepRecomputed(read, producer, {op_, operand});
    } else {
      keepSaved(read);
    }
    for (Charge& charge : step_.charges[read]) {
      if (isFetchFor(charge, {op_, operand}) && !step_.isRecomputed[op_])
        charge.account = Account::Weights;
    }
  }

 private:
  static bool isFetchFor(const Charge& charge, const Use& use) {
    return charge.kind == Charge::Kind::Fetch && charge.phase == Phase::Backward &&
           charge.account != Account::Split && charge.place == readOf(use);
  }

  void keep(int value, const Place& place) {
    step_.charges[value].push_back({.place = place,
                                    .elementBytes = graph_.values[value].elementBytes,
                                    .end = step_.moments,
                                    .memory = &MemoryUse::activations,
                                    .part = graph_.ops[op_].part,
                                    .holding = Holding::Deferred});
  }

  // It takes no more memory than the backward task's own gather did.
  void gatherAgain(int value, const Place& to, const Place& from) {
    if (!step_.putsOffWeights) return;
    step_.charges[value].push_back(
        {.kind = Charge::Kind::Fetch,
         .place = to,
         .other = from,
         .elementBytes = graph_.values[value].elementBytes,
         .phase = Phase::Backward,
         .when = from.isOfOp() ? Charge::When::Always : Charge::When::IfGathered,
         .isRepeat = true,
         .part = graph_.ops[op_].part,
         .account = Account::Split});
  }

  // It is kept as a reader gives it, and so before any gather.
  void keepGradient(int value) {
    const Place result{Place::Kind::Result, op_};
    const std::vector<Use>& uses = graph_.values[value].uses;
    const auto giver = llvm::find_if(
        uses, [&](const Use& use) { return graph_.ops[use.op].gradient.gives(use.operand); });
    keep(value, giver == uses.end() ? result : readOf(*giver));
    if (giver != uses.end()) gatherAgain(value, result, readOf(*giver));
  }

  // Once, for all the products that read it.
  void keepRecomputed(int value, int producer, const Use& use) {
    const Place made{Place::Kind::Result, producer}, held{Place::Kind::Held, value};
    const auto isKept = [&](const Charge& charge) {
      return charge.holding == Holding::Deferred && charge.place == made;
    };
    if (llvm::any_of(step_.charges[value], isKept)) return;
    keep(value, made);
    // Unless the product is computed again, only the weights' task gathers it.
    if (!step_.isRecomputed[op_]) return;
    gatherAgain(value, held, made);
    gatherAgain(value, readOf(use), held);
  }

  void keepSaved(int value) {
    for (Charge& charge : step_.charges[value]) {
      const bool isMessage = graph_.parts[charge.part].kind != Part::Kind::Resident;
      const bool isValue = charge.place.kind == Place::Kind::Held || charge.place.index == op_;
      if (charge.holding == Holding::Saved && isValue && !isMessage)
        charge.holding = Holding::SavedForWeights;
    }
    const int producer = graph_.values[value].producer;
    if (producer < 0 || graph_.ops[producer].kernel.kind != ir::KernelKind::View) return;
    if (const int viewed = graph_.ops[producer].operands[0]; viewed != kMadeInPlace)
      keepSaved(viewed);
  }

  const GraphFacts& graph_;
  StepCharges& step_;
  int op_;
};

}  // namespace

std::optional<int> putOffOperandOf(const GraphFacts& graph, int op) {
  const OpFacts& dot = graph.ops[op];
  if (!llvm::isa<ir::DotOp, ir::GroupedDotOp, ir::ConvolutionOp>(dot.op) ||
      !graph.values[dot.result].dependsOnInputs || dot.chunks > 1)
    return std::nullopt;
  for (const int side : {0, 1}) {
    if (dot.gradient.gives(side) && !graph.values[dot.operands[side]].dependsOnInputs) return side;
  }
  return std::nullopt;
}

void spreadOverStages(const GraphFacts& graph, StepCharges& step) {
  for (auto [index, value, charges] : llvm::enumerate(graph.values, step.charges)) {
    for (Charge& charge : charges) {
      // A side table's readers share one copy in each chunk.
      const bool isReaders = charge.place.isOfOp() && !value.isSideTable;
      charge.part = isReaders ? graph.ops[charge.place.index].part : value.parts.home;
      charge.holding = holdingOf(step, charge);
      charge.account = accountOf(charge.phase);
    }
    if (!step.isPipelined) continue;
    if (value.parts.leaving != kNoPart) addMessages(graph, index, step);
    if (value.parts.tied == kNoPart) continue;
    charges.push_back({.kind = Charge::Kind::StageSum,
                       .place = {Place::Kind::Optimizer, static_cast<int>(index)},
                       .elementBytes = gradientBytesOf(value, step),
                       .phase = Phase::Update,
                       .part = value.parts.tied,
                       .account = Account::Update});
  }
  for (int op = 0; step.isPipelined && op < std::ssize(graph.ops); ++op) {
    if (const std::optional<int> weight = putOffOperandOf(graph, op))
      PutOff(graph, step, op).add(*weight, 1 - *weight);
  }
}

}  // namespace partita::passes

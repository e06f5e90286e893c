// What a pipeline adds to a step's charges, and which stages bear each charge.

#include "passes/plan/pricing/charges.h"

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
    hold(part, Holding::Kept);
    Charge& message = charges.emplace_back(any);
    message.kind = Charge::Kind::Message;
    message.phase = phase;
    message.part = part;
  };
  send(value.parts.leaving, Phase::Forward);
  hold(isSavedThere ? value.parts.relayed : value.parts.arriving, Holding::Saved);
  if (!value.hasGradient) return;
  send(value.parts.arriving, Phase::Backward);
  hold(value.parts.leaving, Holding::Returned);
}

}  // namespace

void spreadOverStages(const GraphFacts& graph, StepCharges& step) {
  for (auto [index, value, charges] : llvm::enumerate(graph.values, step.charges)) {
    for (Charge& charge : charges) {
      // A side table's readers share one copy in each chunk.
      const bool isReaders = charge.place.isOfOp() && !value.isSideTable;
      charge.part = isReaders ? graph.ops[charge.place.index].part : value.parts.home;
      charge.holding = holdingOf(step, charge);
    }
    if (!step.isPipelined) continue;
    if (value.parts.leaving != kNoPart) addMessages(graph, index, step);
    if (value.parts.tied == kNoPart) continue;
    charges.push_back({.kind = Charge::Kind::StageSum,
                       .place = {Place::Kind::Optimizer, static_cast<int>(index)},
                       .elementBytes = gradientBytesOf(value, step),
                       .phase = Phase::Update,
                       .part = value.parts.tied});
  }
}

}  // namespace partita::passes

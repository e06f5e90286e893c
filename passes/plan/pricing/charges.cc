#include "passes/plan/pricing/charges.h"

#include <bit>

#include "passes/plan/pricing/fp8_charges.h"
#include "passes/plan/pricing/parts_beside.h"

namespace partita::passes {
namespace {

// Appends all that the charge's amount depends on, but its layouts.
void describe(const StepCharges& step, const ValueFacts& value, const Charge& charge, Shape& key) {
  const auto number = [](auto some) { return static_cast<int64_t>(some); };
  key.insert(
      key.end(),
      {number(charge.kind), number(charge.phase), number(charge.keeps), number(charge.when),
       number(charge.holding), charge.elementBytes, charge.sharers, step.timesOf(charge.phase),
       charge.isRepeat, charge.unfusing.launches, charge.unfusing.passesBefore,
       charge.unfusing.passesAfter, charge.slicesInPlace, number(charge.padding),
       std::bit_cast<int64_t>(charge.launches), std::bit_cast<int64_t>(charge.overlap.share),
       std::bit_cast<int64_t>(charge.overlap.windowSeconds),
       std::bit_cast<int64_t>(charge.overlap.fixedShare)});
  key.push_back(std::bit_cast<int64_t>(value.narrowBytes));
  key.push_back(charge.beside ? 1 : 0);
  if (charge.beside) charge.beside->describe(key);
  key.push_back(value.routed ? value.routed->slots : 0);
  if (value.routed) {
    for (const ir::Factors& dims : {value.routed->experts, value.routed->tokens}) {
      llvm::append_range(key, dims);
      key.push_back(-1);
    }
  }
  llvm::append_range(key, value.shape);
}

// Each microbatch's rows of an output are copied to their place among all, through a dense copy if
// they are padded.
void addStacking(const GraphFacts& graph, int index, const StepCharges& step,
                 std::vector<Charge>& charges) {
  const ValueFacts& value = graph.values[index];
  Charge copying{.kind = Charge::Kind::Pass,
                 .place = {Place::Kind::Held, index},
                 .elementBytes = 2 * value.elementBytes};
  charges.push_back(copying);
  copying.padding = Charge::Padding::CopyOfPadded;
  charges.push_back(copying);
  charges.push_back({.place = copying.place,
                     .elementBytes = value.elementBytes,
                     .begin = value.producer,
                     .end = step.moments,
                     .memory = &MemoryUse::activations,
                     .padding = copying.padding});
}

}  // namespace

Place readOf(const Use& use) { return {Place::Kind::Read, use.op, use.operand}; }

Charge heldBuffer(const GraphFacts& graph, int index, const StepCharges& step) {
  const ValueFacts& value = graph.values[index];
  const bool isParameter = value.kind == ValueFacts::Kind::Parameter;
  Charge buffer{.place = {Place::Kind::Held, index},
                .elementBytes = value.elementBytes,
                .end = step.moments,
                .memory = isParameter ? &MemoryUse::weights : &MemoryUse::activations};
  // All the step's rows, and the microbatch's copy.
  const bool hasAllRows = value.kind == ValueFacts::Kind::Input || (value.isOutput && !step.job);
  if (hasAllRows && step.loops()) buffer.elementBytes *= step.microbatches + 1;
  if (value.producer < 0 || (hasAllRows && step.loops())) return buffer;
  buffer.padding = Charge::Padding::Possible;
  buffer.begin = value.producer;
  if (!value.isOutput)
    buffer.end = (value.uses.empty() ? value.producer : value.uses.back().op) + 1;
  return buffer;
}

Charge sendToHeld(const GraphFacts& graph, int index, const StepCharges& step) {
  const ValueFacts& value = graph.values[index];
  return {.kind = Charge::Kind::Send,
          .place = {Place::Kind::Made, value.producer},
          .other = Place{Place::Kind::Held, index},
          .elementBytes = value.elementBytes,
          .begin = value.producer,
          .end = value.producer + 1,
          .keeps = Charge::Keeps::Sources,
          .unfusing = step.trial[value.producer]->unfusing};
}

Charge fetchFor(const GraphFacts& graph, int index, size_t use, const StepCharges& step) {
  const ValueFacts& value = graph.values[index];
  const int reader = value.uses[use].op;
  // A copy that it shares with the reader before has been kept since then.
  const bool mayShare = use > 0 && value.kind != ValueFacts::Kind::Parameter;
  const bool isResult = value.producer >= 0;
  return {.kind = Charge::Kind::Fetch,
          .place = readOf(value.uses[use]),
          .other = Place{Place::Kind::Held, index},
          .elementBytes = value.elementBytes,
          .begin = mayShare ? std::min(value.uses[use - 1].op + 1, reader) : reader,
          .end = reader + 1,
          // A side table's readers mostly want one and the same slice of it.
          .sharers = value.isSideTable ? std::ssize(value.uses) : 1,
          .unfusing = isResult ? step.trial[value.producer]->unfusing : Unfusing(),
          .slicesInPlace = isResult && (!graph.ops[reader].kernel.isLibraryCall() ||
                                        graph.ops[value.producer].kernel.isLibraryCall())};
}

void shareAmongExperts(const GraphFacts& graph, std::vector<Charge>& charges) {
  std::map<int, Charge*> leaders;
  for (Charge& charge : charges) {
    if (!charge.other || charge.twin || charge.place.kind != Place::Kind::Read) continue;
    const OpFacts& reader = graph.ops[charge.place.index];
    if (!llvm::isa<ir::RoutingOp>(reader.op)) continue;
    Charge* leader = leaders.try_emplace(reader.expertLayer, &charge).first->second;
    if (leader == &charge) continue;
    charge.twin = leader->place;
    charge.hasSibling = true;
    leader->begin = std::min(leader->begin, charge.begin);
    leader->end = std::max(leader->end, charge.end);
  }
}

void Forms::number(const GraphFacts& graph, StepCharges& step) {
  Shape key;
  for (auto [value, charges] : llvm::zip(graph.values, step.charges)) {
    for (Charge& charge : charges) {
      key.clear();
      describe(step, value, charge, key);
      charge.form = numbers_.try_emplace(key, numbers_.size()).first->second;
    }
  }
}

StepCharges inferenceStep(const GraphFacts& graph, std::vector<const TrialOp*> trial,
                          const Pipeline& pipeline) {
  StepCharges step{.microbatches = pipeline.microbatches,
                   .isPipelined = pipeline.stages > 1,
                   .moments = std::max<int>(graph.ops.size(), 1),
                   .isRecomputed = std::vector<bool>(graph.ops.size()),
                   .isSaved = std::vector<bool>(graph.ops.size()),
                   .trial = std::move(trial)};
  for (auto [index, value] : llvm::enumerate(graph.values)) {
    std::vector<Charge>& charges = step.charges.emplace_back();
    if (value.producer >= 0) charges.push_back(sendToHeld(graph, index, step));
    charges.push_back(heldBuffer(graph, index, step));
    if (value.isOutput && value.producer >= 0 && step.loops())
      addStacking(graph, index, step, charges);
    for (size_t use = 0; use < value.uses.size(); ++use)
      charges.push_back(fetchFor(graph, index, use, step));
    shareAmongExperts(graph, charges);
  }
  chargeFp8Codes(graph, step);
  spreadOverStages(graph, step);
  return step;
}

}  // namespace partita::passes

#include "passes/plan/pricing/charges.h"

#include <bit>

namespace partita::passes {
namespace {

// Appends all that the charge's amount depends on, but its layouts.
void describe(const Step& step, const GraphFacts& graph, const ValueFacts& value,
              const Charge& charge, Shape& key) {
  const auto number = [](auto some) { return static_cast<int64_t>(some); };
  key.insert(key.end(), {number(charge.kind), number(charge.phase), number(charge.keeps),
                         number(charge.when), number(charge.holding), charge.elementBytes,
                         charge.sharers, step.timesOf(charge.phase), charge.isRepeat,
                         charge.isLasting(step.moments), std::bit_cast<int64_t>(charge.cover),
                         charge.cover > 0 ? graph.ops[charge.place.index].type : 0});
  llvm::append_range(key, value.shape);
}

}  // namespace

Place readOf(const Use& use) { return {Place::Kind::Read, use.op, use.operand}; }

Charge heldBuffer(const GraphFacts& graph, int index, const Step& step) {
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
  buffer.begin = value.producer;
  if (!value.isOutput)
    buffer.end = (value.uses.empty() ? value.producer : value.uses.back().op) + 1;
  return buffer;
}

Charge sendToHeld(const GraphFacts& graph, int index) {
  const ValueFacts& value = graph.values[index];
  return {.kind = Charge::Kind::Send,
          .place = {Place::Kind::Made, value.producer},
          .other = Place{Place::Kind::Held, index},
          .elementBytes = value.elementBytes,
          .begin = value.producer,
          .end = value.producer + 1,
          .keeps = Charge::Keeps::Sources};
}

Charge fetchFor(const GraphFacts& graph, int index, size_t use) {
  const ValueFacts& value = graph.values[index];
  const int reader = value.uses[use].op;
  // A copy that it shares with the reader before has been kept since then.
  const bool mayShare = use > 0 && value.kind != ValueFacts::Kind::Parameter;
  return {.kind = Charge::Kind::Fetch,
          .place = readOf(value.uses[use]),
          .other = Place{Place::Kind::Held, index},
          .elementBytes = value.elementBytes,
          .begin = mayShare ? std::min(value.uses[use - 1].op + 1, reader) : reader,
          .end = reader + 1,
          // A side table's readers mostly want one and the same slice of it.
          .sharers = value.isSideTable ? std::ssize(value.uses) : 1};
}

void Forms::number(const GraphFacts& graph, Step& step) {
  Shape key;
  for (auto [value, charges] : llvm::zip(graph.values, step.charges)) {
    for (Charge& charge : charges) {
      key.clear();
      describe(step, graph, value, charge, key);
      charge.form = numbers_.try_emplace(key, numbers_.size()).first->second;
    }
  }
}

Step inferenceStep(const GraphFacts& graph, const Pipeline& pipeline) {
  Step step{.microbatches = pipeline.microbatches,
            .isPipelined = pipeline.stages > 1,
            .moments = std::max<int>(graph.ops.size(), 1),
            .isRecomputed = std::vector<bool>(graph.ops.size()),
            .isSaved = std::vector<bool>(graph.ops.size())};
  for (auto [index, value] : llvm::enumerate(graph.values)) {
    std::vector<Charge>& charges = step.charges.emplace_back();
    if (value.producer >= 0) charges.push_back(sendToHeld(graph, index));
    charges.push_back(heldBuffer(graph, index, step));
    for (size_t use = 0; use < value.uses.size(); ++use)
      charges.push_back(fetchFor(graph, index, use));
  }
  spreadOverStages(graph, step);
  return step;
}

}  // namespace partita::passes

#include "llvm/ADT/IntEqClasses.h"

#include "passes/plan/facts/graph_facts.h"

namespace partita::passes {
namespace {

// Whether the value carries pairs, or weights that are made for this reader alone.
bool staysInLayer(const GraphFacts& graph, const OpFacts& reader, int operand) {
  if (operand == kMadeInPlace || graph.values[operand].producer < 0) return false;
  const ValueFacts& value = graph.values[operand];
  if (value.routed) return reader.pairs.has_value();
  return !value.dependsOnInputs && value.dependsOnParameters && value.uses.size() == 1;
}

// What the layer's first rows have beside their pairs, if it can be split throughout, and if the
// rest of the model does not see it.
std::vector<int> innerClassesOf(const GraphFacts& graph, const ExpertLayer& layer) {
  std::vector<int> barred = ir::joined(layer.experts, layer.tokens);
  for (const int index : layer.ops) {
    const OpFacts& op = graph.ops[index];
    barred = ir::joined(std::move(barred), ir::pick(op.classes, op.normalized));
    barred =
        ir::joined(std::move(barred), ir::pick(op.classes, op.rule.ofKind(ir::FactorKind::Whole)));
    for (const int touched : ir::joined(op.operands, {op.result})) {
      if (touched == kMadeInPlace) continue;
      const ValueFacts& value = graph.values[touched];
      if (value.dependsOnInputs && !value.routed)
        barred = ir::joined(std::move(barred), value.classes);
    }
  }
  for (const int index : layer.ops) {
    const ValueFacts& result = graph.values[graph.ops[index].result];
    std::vector<int> inner = ir::without(result.classes, barred);
    if (result.routed && graph.sizeOf(inner) > 1) return inner;
  }
  return {};
}

}  // namespace

void findExpertLayers(GraphFacts& facts) {
  facts.expertLayers.clear();
  llvm::IntEqClasses groups(facts.ops.size());
  std::vector<bool> isMember(facts.ops.size());
  for (size_t index = facts.ops.size(); index-- > 0;) {
    const OpFacts& op = facts.ops[index];
    if (!op.pairs && !isMember[index]) continue;
    isMember[index] = true;
    for (const int operand : op.operands) {
      if (!staysInLayer(facts, op, operand)) continue;
      isMember[facts.values[operand].producer] = true;
      groups.join(index, facts.values[operand].producer);
    }
  }
  llvm::DenseMap<unsigned, int> numbers;
  for (auto [index, op] : llvm::enumerate(facts.ops)) {
    if (!isMember[index]) continue;
    const auto [known, isNew] = numbers.try_emplace(groups.findLeader(index), numbers.size());
    if (isNew) facts.expertLayers.emplace_back();
    op.expertLayer = known->second;
    ExpertLayer& layer = facts.expertLayers[op.expertLayer];
    layer.ops.push_back(static_cast<int>(index));
    if (!op.pairs) continue;
    layer.experts = ir::pick(op.classes, op.pairs->experts);
    layer.tokens = ir::pick(op.classes, op.pairs->tokens);
  }
  for (ExpertLayer& layer : facts.expertLayers) layer.inner = innerClassesOf(facts, layer);
}

}  // namespace partita::passes

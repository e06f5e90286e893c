#include "compiler/import/torch/op_names.h"

namespace partita::torch_import {

OpNames::OpNames(const Graph& graph) { survey(graph); }

void OpNames::survey(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    for (const auto& [name, operand] : node.arguments) {
      if (operand.graph) survey(*operand.graph);
    }
    const Treatment treatment = treatmentOf(node);
    if (treatment.kind != Treatment::Kind::Translation) continue;
    std::set<std::string>& ops = opsOf_[node.module];
    // Beside its work, a module may count its calls or make a first state.
    const bool isAside = treatment.name == "zeros" || node.op.name == "add_";
    if (!isAside) ops.insert(treatment.name);
  }
}

std::string OpNames::next(const Node& node, const Treatment& treatment) {
  std::string stem = node.module + (node.module.empty() ? "" : "/") + treatment.name;
  if (const int64_t count = ++counts_[stem]; count > 1) return concat(stem, "_", count);
  const auto own = opsOf_.find(node.module);
  if (node.module.empty() || own == opsOf_.end() || own->second != std::set{treatment.name}) {
    return stem;
  }
  const auto child = opsOf_.lower_bound(node.module + ".");
  return child != opsOf_.end() && child->first.starts_with(node.module + ".") ? stem : node.module;
}

}  // namespace partita::torch_import

#include "compiler/import/torch/step_list.h"

#include "compiler/import/arrays/step_text.h"
#include "compiler/import/torch/supported_ops.h"

namespace partita::torch_import {

std::vector<std::string> stepsOf(const Graph& graph) {
  const Translations copies = copyOps(), sources = sourceOps();
  std::vector<std::string> steps;
  for (const Node& node : graph.nodes) {
    std::vector<std::string> settings;
    for (const auto& [name, operand] : node.arguments) {
      if (operand.graph) llvm::append_range(steps, stepsOf(*operand.graph));
      if (operand.kind == Operand::Kind::Real && name != "momentum" && name != "dropout_p") {
        settings.push_back(name + "=" + textOfSetting(operand.real));
      }
      if (operand.kind == Operand::Kind::Text && !operand.text.empty()) {
        settings.push_back(name + "=" + operand.text);
      }
    }
    const Treatment treatment = treatmentOf(node);
    // A batch norm counts its calls only in training.
    const bool counts = treatment.isInPlace && !node.arguments.empty() &&
                        node.arguments.front().second.text.ends_with("num_batches_tracked");
    if (treatment.kind != Treatment::Kind::Translation || copies.contains(treatment.name) ||
        sources.contains(treatment.name) || treatment.name.ends_with("dropout") || counts) {
      continue;
    }
    steps.push_back(stepOf(treatment.name, settings));
  }
  return steps;
}

}  // namespace partita::torch_import

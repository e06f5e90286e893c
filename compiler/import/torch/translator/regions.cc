// Ops that hold graphs: torch.no_grad, torch.autocast, torch.cond and wrappers that change nothing.

#include "compiler/import/torch/translator/translator.h"

namespace partita::torch_import {
namespace {

struct Region {
  std::vector<const Operand*> settings, operands;
  std::vector<const Graph*> graphs;
};

// The settings come before the graphs, and the graphs' operands after them.
Region regionOf(const Node& node, size_t graphCount) {
  Region region;
  for (const auto& [name, operand] : node.arguments) {
    if (operand.graph) {
      region.graphs.push_back(operand.graph.get());
    } else if (region.graphs.empty()) {
      region.settings.push_back(&operand);
    } else if (operand.kind == Operand::Kind::List) {
      for (const Operand& item : operand.items) region.operands.push_back(&item);
    } else if (name.empty() && operand.kind != Operand::Kind::Text &&
               operand.kind != Operand::Kind::Other) {
      region.operands.push_back(&operand);
    }
  }
  if (region.graphs.size() != graphCount) refuse("has ", region.graphs.size(), " graphs");
  return region;
}

}  // namespace

Values Translator::enter(const Graph& graph, const Values& arguments, bool recordsGradients) {
  if (arguments.size() != graph.inputs.size()) {
    refuse("gives ", arguments.size(), " operands to a graph that takes ", graph.inputs.size());
  }
  Frame frame{graph, recordsGradients};
  for (auto [input, argument] : llvm::zip(graph.inputs, arguments)) {
    if (!input.isNamed()) continue;
    if (argument.isLost()) refuse("gives its graph an operand that is no tensor and no number");
    frame.values[input.text] = argument;
  }
  return translateGraph(frame);
}

// Autocast needs nothing here: the precision is the program's, whatever types were recorded.
Values Translator::translateRegion(const Node& node, const Frame& frame) {
  if (node.op.name == "cond") return translateBranches(node, frame);
  const Region region = regionOf(node, 1);
  bool records = frame.recordsGradients;
  if (node.op.name == "wrap_with_set_grad_enabled") {
    if (region.settings.empty()) refuse("does not say whether gradients are enabled");
    records = region.settings.front()->integer != 0;
  }
  Values arguments;
  for (const Operand* operand : region.operands) arguments.push_back(valueOf(*operand, frame));
  return enter(*region.graphs.front(), arguments, records);
}

// Unless the condition is known, both branches run. PyTorch lets neither write to its operands.
Values Translator::translateBranches(const Node& node, const Frame& frame) {
  const Region region = regionOf(node, 2);
  if (region.settings.size() != 1) refuse("has not one condition");
  const Array condition = cast(reshape(arrayOf(*region.settings.front(), frame), {}), DType::Bool);
  const ir::Tensor* known = known_.find(condition.value, KnownValues::kCheap);
  const auto branch = [&](bool isFirst) {
    Values arguments;
    for (const Operand* operand : region.operands) {
      Value& value = arguments.emplace_back(valueOf(*operand, frame));
      if (known != nullptr || value.tensor == nullptr) continue;
      // The branch that is not taken must not send back a NaN.
      const Array x = memory_.read(value.tensor), fixed = gradients_.stopped(x);
      if (fixed.value == x.value) continue;
      value.tensor = memory_.own(
          isFirst ? where(condition, x, fixed) : where(condition, fixed, x),
          operand->kind == Operand::Kind::Tensor ? &frame.graph.typeOf(operand->text) : nullptr);
    }
    return enter(*region.graphs[isFirst ? 0 : 1], arguments, frame.recordsGradients);
  };
  if (known != nullptr) return branch(known->integer(0) != 0);

  const std::vector<ResultType> types = resultTypesOf(node, frame);
  const Values then = branch(true), otherwise = branch(false);
  Values values;
  for (auto [result, first, second] : llvm::zip(node.results, then, otherwise)) {
    if (first.number || second.number) refuse("returns a number that depends on a tensor");
    Value& value = values.emplace_back();
    if (first.isLost() || second.isLost()) continue;
    value.tensor =
        memory_.own(where(condition, memory_.read(first.tensor), memory_.read(second.tensor)),
                    &frame.graph.typeOf(result.text));
  }
  return values;
}

}  // namespace partita::torch_import

// The inputs and outputs of the program.

#include "base/support/text.h"
#include "compiler/import/torch/translator/translator.h"
#include "ir/dialect/annotations.h"

namespace partita::torch_import {
namespace {

using PortKind = ImportedPort::Kind;

ImportedPort portOf(const std::string& name, const Array& array) {
  return {array.isEmpty() ? PortKind::Empty : PortKind::Tensor, name, array.type, array.shape};
}

}  // namespace

Value Translator::addInput(const Operand& input, const InputRole& role, TorchImport& result) {
  const Graph& graph = program_.graph;
  if (role.kind == InputRole::Kind::Other) {
    refuse("has an input of the kind ", printable(role.name), ", which is not supported");
  }
  if (role.kind != InputRole::Kind::User) return {module_.declare(role, graph.typeOf(input.text))};
  if (input.kind != Operand::Kind::Tensor) {
    result.inputs.push_back({PortKind::Constant, input.text});
    if (input.kind != Operand::Kind::Number) return {};
    const auto size = graph.integers.find(input.text);
    const std::optional<int64_t> number =
        size != graph.integers.end() ? symbols_.valueOf(size->second) : std::nullopt;
    if (!number) refuse("the input ", printable(input.text), " is a number that has no value");
    return {.number = *number};
  }
  try {
    if (llvm::is_contained(llvm::map_range(result.inputs, [](auto& port) { return port.name; }),
                           input.text)) {
      refuse("comes twice");
    }
    const std::optional<ResultType> type = recordedTypeOf(input, Frame{graph});
    if (!type) refuse("has no shape");
    Array array = Array::empty(builder_, type->type, type->shape);
    if (array.size() > 0) array.value = builder_.input(input.text, array.shape, array.type);
    if (context_.training && !array.isEmpty() && !graph.typeOf(input.text).requiresGrad) {
      ir::detach(array.value.getDefiningOp());
    }
    result.inputs.push_back(portOf(input.text, array));
    return {memory_.own(array, &graph.typeOf(input.text))};
  } catch (const Error& error) {
    throw Error(error.kind(), concat("the input ", printable(input.text), ": ", error.what()));
  }
}

void Translator::addOutputs(const Values& values, TorchImport& result) {
  std::set<std::string> names;
  for (auto [output, role, value] : llvm::zip(program_.graph.outputs, program_.outputs, values)) {
    if (role.kind == OutputRole::Kind::Other) {
      refuse("has an output of the kind ", printable(role.name), ", which is not supported");
    }
    mustRefuse_ |= output.isNamed() && value.isLost();
    if (role.kind != OutputRole::Kind::User) continue;
    if (value.tensor == nullptr) {
      result.outputs.push_back({PortKind::Constant});
      continue;
    }
    std::string name = output.text;
    for (int count = 2; !names.insert(name).second; ++count) name = concat(output.text, "_", count);
    builder_.setScope(name);
    const Array array = memory_.read(value.tensor);
    result.outputs.push_back(portOf(name, array));
    if (array.isEmpty()) continue;
    doubles_.seeOutput(name, array);
    builder_.output(name, array.value, array.type);
  }
}

// A program that was made functional returns what its module would have written.
void Translator::writeOutputs(const Values& values) {
  std::vector<std::pair<Tensor*, Array>> writes;
  for (auto [role, value] : llvm::zip(program_.outputs, values)) {
    if (role.kind != OutputRole::Kind::Write || role.isToInput || value.tensor == nullptr) continue;
    Tensor* target = module_.find(role.name);
    if (target == nullptr) refuse("writes to ", printable(role.name), ", which it does not have");
    writes.emplace_back(target, memory_.read(value.tensor));
  }
  for (const auto& [target, array] : writes) {
    memory_.write(target, cast(array, memory_.read(target).type), true);
  }
}

}  // namespace partita::torch_import

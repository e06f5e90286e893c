// Python's numbers in a graph: sizes, arithmetic on them, and what `item` reads from a tensor.

#include "base/support/text.h"
#include "compiler/import/torch/translator/translator.h"

namespace partita::torch_import {
namespace {

using Kind = Operand::Kind;

Array calculateOnData(const std::string& name, std::vector<Array> operands) {
  static const std::map<std::string, Function> kFunctions = {
      {"add", Function::Add},        {"sub", Function::Sub},      {"mul", Function::Mul},
      {"truediv", Function::Div},    {"neg", Function::Neg},      {"abs", Function::Abs},
      {"pow", Function::Pow},        {"mod", Function::Mod},      {"sym_max", Function::Max},
      {"sym_min", Function::Min},    {"eq", Function::Equal},     {"ne", Function::NotEqual},
      {"lt", Function::Less},        {"le", Function::LessEqual}, {"gt", Function::Less},
      {"ge", Function::LessEqual},   {"and_", Function::And},     {"or_", Function::Or},
      {"sym_float", Function::Copy}, {"sym_sqrt", Function::Sqrt}};
  const auto function = kFunctions.find(name);
  if (function == kFunctions.end()) {
    refuse("is not supported for a number that depends on the values in a tensor");
  }
  const bool isReal = name == "truediv" || name == "sym_float" || name == "sym_sqrt" ||
                      llvm::any_of(operands, [](const Array& x) { return isFloat(x.type); });
  for (Array& operand : operands) operand = cast(operand, isReal ? DType::F32 : DType::I64);
  if (name == "gt" || name == "ge") std::ranges::reverse(operands);
  return arrays::apply(function->second, operands);
}

Number numberOf(const ir::Tensor& single) {
  if (isFloat(single.type)) return single.real(0);
  return single.type == DType::Bool ? Number(single.integer(0) != 0) : Number(single.integer(0));
}

}  // namespace

Value Translator::valueOf(const Operand& operand, const Frame& frame) const {
  if (operand.isNamed()) return frame.valueOf(operand.text);
  if (operand.kind == Kind::Flag) return {.number = operand.integer != 0};
  if (operand.kind == Kind::Integer) return {.number = operand.integer};
  return operand.kind == Kind::Real ? Value{.number = operand.real} : Value();
}

Value Translator::calculate(const Node& node, const Frame& frame) {
  std::vector<Operand> operands;
  for (const auto& [name, operand] : node.arguments) {
    if (operand.kind != Kind::List) operands.push_back(operand);
    llvm::append_range(operands, operand.items);
  }
  std::vector<Number> numbers;
  for (const Operand& operand : operands) {
    if (const std::optional<Number> number = valueOf(operand, frame).number)
      numbers.push_back(*number);
  }
  if (numbers.size() == operands.size()) {
    return {.number = torch_import::calculate(node.op.name, numbers)};
  }
  std::vector<Array> arrays;
  arrays.reserve(operands.size());
  for (const Operand& operand : operands) arrays.push_back(arrayOf(operand, frame));
  return {memory_.own(calculateOnData(node.op.name, arrays), nullptr)};
}

Value Translator::query(const Node& node, const Frame& frame) {
  const Operand& tensor = firstTensorOf(node);
  if (!node.op.name.starts_with("sym_")) {
    Array single = gradients_.stopped(reshape(arrayOf(tensor, frame), {}));
    if (node.op.name == "is_nonzero") single = cast(single, DType::Bool);
    const ir::Tensor* known = known_.find(single.value, KnownValues::kAffordable);
    if (known == nullptr) return {memory_.own(single, nullptr)};
    for (const Operand& result : node.results) {
      const auto size = frame.graph.integers.find(result.text);
      if (size != frame.graph.integers.end()) symbols_.learn(size->second, known->integer(0));
    }
    return {.number = numberOf(*known)};
  }
  const Geometry geometry = geometryOf(frame.graph.typeOf(tensor.text));
  const int64_t count = elementCount(geometry.shape);
  if (node.op.name == "sym_numel") return {.number = count};
  if (node.op.name == "sym_storage_offset" && geometry.offset >= 0)
    return {.number = geometry.offset};
  if (node.op.name == "sym_is_contiguous" && node.find("memory_format") == nullptr) {
    return {.number = geometry.liesAs({geometry.shape, rowMajorStrides(geometry.shape)})};
  }
  const Operand* dim = node.find("dim");
  if (dim == nullptr || dim->kind != Kind::Integer) refuse("is not supported in this form");
  const Shape& sizes = node.op.name == "sym_size" ? geometry.shape : geometry.strides;
  return {.number = sizes[checkedDim(dim->integer, std::ssize(sizes))]};
}

// Only what is known when compiling is checked.
void Translator::checkAssertion(const Node& node, const Frame& frame) {
  if (node.arguments.empty() || node.op.name == "_assert_tensor_metadata") return;
  const Array subject = arrayOf(node.arguments.front().second, frame);
  const ir::Tensor* known =
      subject.size() == 1 ? known_.find(subject.value, KnownValues::kCheap) : nullptr;
  if (known == nullptr) return;
  if (node.op.name.starts_with("_assert")) {
    const Operand* message = node.find("assert_msg");
    if (known->real(0) == 0) refuse("fails", message ? ": " + printable(message->text) : "");
    return;
  }
  const Operand *least = node.find("min"), *most = node.find("max");
  if ((least != nullptr && least->kind == Kind::Integer && known->integer(0) < least->integer) ||
      (most != nullptr && most->kind == Kind::Integer && known->integer(0) > most->integer)) {
    refuse("fails for ", known->integer(0));
  }
}

}  // namespace partita::torch_import

#include "compiler/import/onnx/call.h"

#include "llvm/ADT/StringExtras.h"

#include "base/support/text.h"
#include "compiler/import/onnx/weights/torch_record.h"

namespace partita::onnx_import {

Call::Call(const Context& context, const Node& node, int64_t opset,
           std::vector<std::optional<Array>> operands, Attributes attributes)
    : context_(context),
      node_(node),
      opset_(opset),
      operands_(std::move(operands)),
      attributes_(std::move(attributes)) {}

std::string Call::torchOp() const { return torchCallOf(node_).op; }

bool Call::has(size_t operand) const { return operand < operands_.size() && operands_[operand]; }

const Array& Call::tensorOrSequence(size_t operand) {
  if (!has(operand)) refuse("operand ", operand, " is missing");
  readOperands_.insert(operand);
  return *operands_[operand];
}

Array Call::operand(size_t index) {
  const Array& array = tensorOrSequence(index);
  if (array.items) refuse(printable(node_.operands[index]), " is a sequence, not a tensor");
  return array;
}

std::vector<Array> Call::operands() {
  std::vector<Array> all{operand(0)};
  while (all.size() < operands_.size()) all.push_back(operand(all.size()));
  return all;
}

const std::vector<Array>& Call::sequence(size_t operand) {
  const Array& array = tensorOrSequence(operand);
  if (!array.items) refuse(printable(node_.operands[operand]), " is a tensor, not a sequence");
  return *array.items;
}

ir::Tensor Call::valueOf(size_t index) {
  const Array array = operand(index);
  return known().require(array, "the operand " + printable(node_.operands[index]));
}

ir::Tensor Call::scalarOf(size_t index) {
  if (const Array array = operand(index); array.size() != 1) {
    refuse("the operand ", printable(node_.operands[index]), " has the shape ",
           toString(array.shape), ", but must be one number");
  }
  return valueOf(index);
}

Dims Call::integersOf(size_t index) {
  if (const Array array = operand(index); isFloat(array.type) || array.rank() > 1) {
    refuse("the operand ", printable(node_.operands[index]), " is ", nameOf(array.type),
           toString(array.shape), ", but must be a list of integers");
  }
  return valueOf(index).integers();
}

std::optional<Dims> Call::integersOf(const std::string& attribute, size_t operand) {
  if (has(operand)) return integersOf(operand);
  const Dims* listed = find<Dims>(attribute);
  return listed != nullptr ? std::optional(*listed) : std::nullopt;
}

const Attribute* Call::take(const std::string& name) {
  readAttributes_.insert(name);
  return attributes_.contains(name) ? attributes_.at(name) : nullptr;
}

int64_t Call::integer(const std::string& name, int64_t otherwise) {
  const auto* value = find<int64_t>(name);
  return value != nullptr ? *value : otherwise;
}

double Call::real(const std::string& name, double otherwise) {
  const auto* value = find<double>(name);
  return value != nullptr ? *value : otherwise;
}

bool Call::flag(const std::string& name, bool otherwise) {
  const int64_t value = integer(name, otherwise);
  if (value != 0 && value != 1) refuse(name, " is ", value, ", but must be 0 or 1");
  return value == 1;
}

std::string Call::choice(const std::string& name, const std::vector<std::string>& choices) {
  const auto* value = find<std::string>(name);
  if (value != nullptr && !llvm::is_contained(choices, *value)) {
    refuse(name, " is \"", printable(*value), "\", but must be one of ", llvm::join(choices, ", "));
  }
  return value != nullptr ? *value : choices.front();
}

void Call::acceptPrecision(const std::string& name) {
  const auto* number = find<int64_t>(name);
  if (number != nullptr && !isFloat(elementTypeOf(*number))) {
    refuse(name, " is ", nameOf(elementTypeOf(*number)), ", but must be a float type");
  }
}

Array Call::constant(const StoredArray& stored) const {
  return Array::of(builder(), elementTypeOf(stored.elementType), context_.storage.read(stored));
}

Array Call::main(const Array& array) {
  main_ = array.value;
  return array;
}

bool Call::wants(size_t result) const {
  return result < resultCount() && !node_.results[result].empty();
}

void Call::give(size_t result, const Array& array) { results_[result] = array; }

void Call::expectAllRead() const {
  for (const auto& [name, attribute] : attributes_) {
    if (!readAttributes_.contains(name)) {
      refuse("the attribute ", printable(name), " is not supported");
    }
  }
  for (size_t index = 0; index < operands_.size(); ++index) {
    if (has(index) && !readOperands_.contains(index)) {
      refuse("operand ", index, ", ", printable(node_.operands[index]), ", is not supported");
    }
  }
}

std::vector<Array> Call::finish(const Array& first) {
  expectAllRead();
  if (!main_) main(first);
  give(0, first);
  std::vector<Array> results(resultCount());
  for (size_t index = 0; index < resultCount(); ++index) {
    if (!wants(index)) continue;
    if (!results_.contains(index)) {
      refuse("result ", index, ", ", printable(node_.results[index]), ", is not supported");
    }
    results[index] = results_[index];
  }
  return results;
}

}  // namespace partita::onnx_import

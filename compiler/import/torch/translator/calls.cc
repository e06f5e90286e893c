// Calls of ATen's ops on tensors: their arguments, their results, and what those share.

#include "base/support/text.h"
#include "compiler/import/arrays/settled.h"
#include "compiler/import/torch/translator/translator.h"
#include "ir/dialect/annotations.h"

namespace partita::torch_import {
namespace {

using Kind = Operand::Kind;

Doubles::Work workOf(const std::string& op) {
  if (isAmong(op, {"to", "_to_copy", "type_as"})) return Doubles::Work::Casts;
  const bool moves = op.ends_with("_like") || op.starts_with("new_") ||
                     isAmong(op, {"cat", "clone", "flip", "lift_fresh_copy", "repeat", "stack"});
  return moves ? Doubles::Work::Moves : Doubles::Work::Computes;
}

bool isDropout(const Treatment& treatment) { return treatment.name.ends_with("dropout"); }

OptionalArrays tensorsAmong(const Node& node, const std::map<std::string, Argument>& arguments) {
  OptionalArrays all;
  for (const auto& [name, operand] : node.arguments) {
    const Argument& argument = arguments.at(name);
    if (const auto* array = std::get_if<Array>(&argument)) all.emplace_back(*array);
    if (const auto* list = std::get_if<OptionalArrays>(&argument)) llvm::append_range(all, *list);
  }
  return all;
}

// A few ops that are translated as copies give views in PyTorch. Null for the others.
const Operand* hiddenBaseOf(const Node& node, const Treatment& treatment, size_t result) {
  if (isAmong(treatment.name, {"view_as_real", "conj", "_conj"})) {
    return node.find(result == 0 ? "self" : "self.imag");
  }
  const Operand *list = node.find("tensors"), *equation = node.find("equation");
  if (list == nullptr || result >= list->items.size()) return nullptr;
  bool isView = isAmong(treatment.name, {"broadcast_tensors", "meshgrid"});
  if (equation != nullptr && list->items.size() == 1) {
    const auto [given, kept] = llvm::StringRef(equation->text).split("->");
    isView = llvm::all_of(given, [&](char letter) {
      return letter == ' ' || (equation->text.find("->") == std::string::npos
                                   ? letter == '.' || given.count(letter) == 1
                                   : kept.contains(letter));
    });
  }
  return isView ? &list->items[result] : nullptr;
}

bool haveNoElements(const std::vector<ResultType>& types) {
  return llvm::all_of(types, [](const ResultType& one) { return elementCount(one.shape) == 0; });
}

void expectRecorded(const Array& array, const ResultType& recorded) {
  if (array.shape == recorded.shape) return;
  refuse("gives the shape ", toString(array.shape), ", where PyTorch recorded ",
         toString(recorded.shape));
}

Argument listOf(const std::vector<Argument>& items) {
  Dims whole;
  std::vector<double> reals;
  OptionalArrays tensors;
  for (const Argument& item : items) {
    if (const auto* array = std::get_if<Array>(&item)) tensors.emplace_back(*array);
    if (std::holds_alternative<std::monostate>(item)) tensors.emplace_back();
    if (const auto* flag = std::get_if<bool>(&item)) whole.push_back(*flag ? 1 : 0);
    if (const auto* integer = std::get_if<int64_t>(&item)) {
      whole.push_back(*integer);
      reals.push_back(static_cast<double>(*integer));
    }
    if (const auto* real = std::get_if<double>(&item)) reals.push_back(*real);
  }
  if (whole.size() == items.size()) return whole;
  if (reals.size() == items.size()) return reals;
  if (tensors.size() == items.size()) return tensors;
  refuse("a list holds a number that depends on the values in a tensor");
}

}  // namespace

std::optional<ResultType> Translator::recordedTypeOf(const Operand& tensor,
                                                     const Frame& frame) const {
  if (tensor.kind != Kind::Tensor) return std::nullopt;
  const TensorType& type = frame.graph.typeOf(tensor.text);
  const std::optional<Shape> shape = symbols_.valuesOf(type.sizes);
  if (!shape) return std::nullopt;
  return ResultType{elementTypeOf(type.scalarType), checkedShape(*shape),
                    frame.read.contains(tensor.text)};
}

std::vector<ResultType> Translator::resultTypesOf(const Node& node, const Frame& frame) const {
  std::vector<ResultType> types;
  for (const Operand& result : node.results) {
    const std::optional<ResultType> type = recordedTypeOf(result, frame);
    if (!type && result.kind == Kind::Tensor) {
      refuse("the shape of its result depends on the values in a tensor");
    }
    types.push_back(type.value_or(ResultType{.shape = {0}}));
  }
  return types;
}

Geometry Translator::geometryOf(const TensorType& type) const {
  const auto shape = symbols_.valuesOf(type.sizes), strides = symbols_.valuesOf(type.strides);
  const std::optional<int64_t> offset = symbols_.valueOf(type.offset);
  if (!shape || !strides) refuse("its strides depend on the values in a tensor");
  return {checkedShape(*shape), *strides, offset.value_or(-1)};
}

Array Translator::arrayOf(const Operand& operand, const Frame& frame) {
  const Value value = valueOf(operand, frame);
  if (value.tensor != nullptr) {
    const Array array = memory_.read(value.tensor);
    return frame.recordsGradients ? array : gradients_.stopped(array);
  }
  if (!value.number) refuse("an argument is neither a tensor nor a number");
  if (const auto* real = std::get_if<double>(&*value.number)) {
    return Array{&builder_, DType::F32}.scalar(*real);
  }
  return integers(builder_, {}, {integerOf(*value.number)});
}

Argument Translator::argumentOf(const Operand& operand, const Frame& frame) {
  if (operand.kind == Kind::None) return {};
  if (operand.kind == Kind::Text) return operand.text;
  if (operand.kind == Kind::Type) return elementTypeOf(operand.integer);
  if (operand.kind == Kind::List) {
    std::vector<Argument> items;
    items.reserve(operand.items.size());
    for (const Operand& item : operand.items) items.push_back(argumentOf(item, frame));
    return listOf(items);
  }
  const std::optional<Number> number = valueOf(operand, frame).number;
  if (!number) return arrayOf(operand, frame);
  return std::visit([](auto one) { return Argument(one); }, *number);
}

std::map<std::string, Argument> Translator::argumentsOf(const Node& node, const Frame& frame) {
  std::map<std::string, Argument> arguments;
  for (const auto& [name, operand] : node.arguments) arguments[name] = argumentOf(operand, frame);
  return arguments;
}

mlir::Operation* Translator::lastOp() const {
  return ir::bodyOf(graph_).getTerminator()->getPrevNode();
}

// An op that changes nothing returns an earlier node's value, which keeps its name.
void Translator::nameMainOp(mlir::Operation* previous,
                            llvm::function_ref<bool(mlir::Operation*)> isMain) {
  for (mlir::Operation* op = lastOp(); op != previous; op = op->getPrevNode()) {
    if (!llvm::isa<ir::FactorOp>(op) || !isMain(op)) continue;
    ir::setName(op, builder_.scope());
    mainOps_.insert(op);
    return;
  }
}

Values Translator::translateOp(const Node& node, const Treatment& treatment, const Frame& frame) {
  std::vector<ResultType> types = resultTypesOf(node, frame);
  if (types.empty()) refuse("has no result");
  std::map<std::string, Argument> arguments = argumentsOf(node, frame);
  const OptionalArrays operands = tensorsAmong(node, arguments);
  const Operand* target = treatment.isInPlace ? &firstTensorOf(node) : node.find("out");
  if (target != nullptr) types.front().isRead = true;
  arguments.erase("out");
  if (treatment.isInPlace && isDropout(treatment)) {
    arguments["input"] = std::exchange(arguments["self"], {});
  }

  OptionalArrays results;
  if (haveNoElements(types)) {
    for (const ResultType& one : types) {
      results.emplace_back(Array::empty(builder_, one.type, one.shape));
    }
  } else {
    mlir::Operation* const previous = lastOp();
    Call call(context_, node.op.overload, std::move(arguments), types);
    results = call.finish(treatment.translation(call));
    nameMainOp(previous, [&](mlir::Operation* op) { return op->getResult(0) == call.mainValue(); });
    for (auto [result, type] : llvm::zip(results, types)) {
      if (type.isRead) result = settle(*result, type, operands);
    }
    for (const auto& [name, array] : call.overwritten()) {
      const Operand* operand = node.find(name);
      Tensor* tensor = operand != nullptr ? valueOf(*operand, frame).tensor : nullptr;
      if (tensor == nullptr) refuse("the argument ", name, " is not a tensor");
      const Array old = memory_.read(tensor);
      memory_.write(tensor, settle(array, {old.type, old.shape}, {}), false);
    }
    doubles_.see(workOf(treatment.name), operands, results, [&] { return placeOf(node); });
  }

  Values values(results.size());
  for (auto [value, result, array, type] : llvm::zip(values, node.results, results, types)) {
    if (type.isRead) value.tensor = memory_.own(*array, &frame.graph.typeOf(result.text));
  }
  for (auto [at, value] : llvm::enumerate(values)) {
    const Operand* source = hiddenBaseOf(node, treatment, at);
    if (source != nullptr && !value.isLost())
      memory_.mayShare(value.tensor, valueOf(*source, frame).tensor);
  }
  if (values.front().isLost()) return values;
  if (Tensor* tensor = target != nullptr ? valueOf(*target, frame).tensor : nullptr) {
    // PyTorch resizes an empty `out`.
    if (memory_.read(tensor).isEmpty() && !tensor->owner->isOfModule) return values;
    memory_.write(tensor, *results.front(), frame.recordsGradients);
    values.front().tensor = tensor;
  } else if (returnsItsArgument(node, treatment, frame)) {
    values.front().tensor = valueOf(firstTensorOf(node), frame).tensor;
  }
  return values;
}

Array Translator::settle(Array array, const ResultType& recorded, const OptionalArrays& operands) {
  expectRecorded(array, recorded);
  // Only a cast that the model asks for rounds a float.
  if (isFloat(array.type) && isFloat(recorded.type)) array.type = recorded.type;
  return settled(known_, cast(array, recorded.type), operands);
}

// Some ops return the very tensor that they were given, when they have nothing to do.
bool Translator::returnsItsArgument(const Node& node, const Treatment& treatment,
                                    const Frame& frame) const {
  const auto numberAt = [&](const char* name, double otherwise) {
    const Operand* operand = node.find(name);
    const std::optional<Number> number = operand ? valueOf(*operand, frame).number : std::nullopt;
    return number ? realOf(*number) : otherwise;
  };
  if (isDropout(treatment)) {
    return node.results.size() == 1 && (numberAt("train", 1) == 0 || numberAt("p", 1) == 0);
  }
  if (!isAmong(treatment.name, {"to", "type_as", "positive"}) || numberAt("copy", 0) != 0) {
    return false;
  }
  const TensorType& given = frame.graph.typeOf(firstTensorOf(node).text);
  const TensorType& made = frame.graph.typeOf(node.results.front().text);
  return given.scalarType == made.scalarType && given.device == made.device &&
         geometryOf(given).liesAs(geometryOf(made));
}

// PyTorch takes the length for unknown if a bound comes from a tensor, even from a constant one.
void Translator::learnLengthOfSlice(const Node& node, const ViewOp& op, const Frame& frame) {
  if (node.results.size() != 1 || recordedTypeOf(node.results.front(), frame)) return;
  Call call(context_, node.op.overload, argumentsOf(node, frame), {});
  if (call.hasTensor("start") || call.hasTensor("end")) return;
  const Array x = call.tensor("self"), part = look(op.views(call, x).front(), x);
  for (auto [size, value] :
       llvm::zip(frame.graph.typeOf(node.results.front().text).sizes, part.shape)) {
    symbols_.learn(size, value);
  }
}

Values Translator::translateView(const Node& node, const Treatment& treatment, const Frame& frame) {
  const ViewOp& op = *treatment.view;
  if (treatment.name == "slice") learnLengthOfSlice(node, op, frame);
  const std::vector<ResultType> types = resultTypesOf(node, frame);
  const Operand& first = firstTensorOf(node);
  Tensor* base = valueOf(first, frame).tensor;
  if (base == nullptr || node.find("out") != nullptr) refuse("is not supported in this form");
  if (treatment.isInPlace && !op.detaches && base->isOfModule) {
    refuse("changes a tensor of the module in more than its values");
  }
  std::map<std::string, Argument> arguments = argumentsOf(node, frame);
  const Geometry given = geometryOf(frame.graph.typeOf(first.text));
  const Operand* needsGradient = node.find("requires_grad");
  bool detaches = op.detaches || !frame.recordsGradients ||
                  (needsGradient != nullptr && needsGradient->integer == 0);
  if (op.seesMemory && !haveNoElements(types)) {
    for (; base->base != nullptr; base = base->base) detaches |= base->isDetached;
    if (base->recorded == nullptr) refuse("its argument is a number");
    if (base->recorded->wasComplex) refuse("is not supported for a part of a complex tensor");
    const Geometry whole = geometryOf(*base->recorded);
    base = memory_.viewOf(base, whole.inMemoryOrder(), false);
    const auto* asked = std::get_if<int64_t>(&arguments["storage_offset"]);
    const int64_t offset = asked != nullptr ? *asked : given.offset;
    if (whole.offset < 0 || offset < whole.offset) refuse("reaches beyond its tensor");
    arguments["storage_offset"] = offset - whole.offset;
  }

  Call call(context_, node.op.overload, std::move(arguments), types);
  const std::vector<View> views =
      haveNoElements(types) ? std::vector<View>(types.size()) : op.views(call, memory_.read(base));
  if (views.size() != types.size()) refuse("has ", types.size(), " results, not ", views.size());
  Values values(types.size());
  for (auto [value, result, type, view] : llvm::zip(values, node.results, types, views)) {
    if (!type.isRead) continue;
    const TensorType& recorded = frame.graph.typeOf(result.text);
    if (elementCount(type.shape) == 0) {
      value.tensor = memory_.own(Array::empty(builder_, type.type, type.shape), &recorded);
      continue;
    }
    value.tensor = memory_.viewOf(base, view, detaches);
    mlir::Operation* const previous = lastOp();
    const Array array = memory_.read(value.tensor);
    nameMainOp(previous, [](mlir::Operation* made) { return !llvm::isa<ir::ReshapeOp>(made); });
    expectRecorded(array, type);
    const bool copies =
        treatment.isCopy ||
        (op.shares == ViewOp::Shares::IfStridesAllow && !given.isViewableAs(type.shape)) ||
        (op.shares == ViewOp::Shares::IfLaidAlike && !given.liesAs(geometryOf(recorded)));
    if (copies) value.tensor = memory_.own(array, &recorded);
    // With nothing to do, these return their argument itself, which keeps its gradient.
    const bool isIdle =
        !copies && type.shape == given.shape && isAmong(treatment.name, {"contiguous", "flatten"});
    if (isIdle) value.tensor = base;
  }
  return values;
}

}  // namespace partita::torch_import

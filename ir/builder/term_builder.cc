#include "ir/builder/term_builder.h"

#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/functions.h"
#include "ir/dialect/types.h"
#include "ir/dialect/verifier.h"

namespace partita::ir {

TermBuilder::TermBuilder(mlir::ModuleOp graph) : builder_(bodyOf(graph).getTerminator()) {}

TermBuilder::TermBuilder(mlir::Operation* origin)
    : builder_(origin), scope_(nameOf(origin)), origin_(origin), strategy_(strategyOf(origin)) {}

mlir::Value TermBuilder::checked(mlir::Operation* op, const std::string& fault) {
  if (!fault.empty()) {
    const std::string kind = kindOf(op);
    op->erase();
    refuse(scope_.empty() ? kind : scope_, ": ", fault);
  }
  return op->getResult(0);
}

Term TermBuilder::create(llvm::StringRef opName, const std::vector<Term>& operands,
                         const OpSpec& spec) {
  std::map<int, int64_t> sizes = spec.newSizes;
  for (const Term& operand : operands) {
    for (auto [factor, size] : llvm::zip(operand.factors, shapeOf(operand.value))) {
      sizes[factor] = size;
    }
  }
  Factors all = spec.result;
  for (const Term& operand : operands) all = joined(std::move(all), operand.factors);
  all = sorted(std::move(all));
  const auto renumbered = [&](Factors factors) {
    for (int& factor : factors) factor = llvm::find(all, factor) - all.begin();
    return factors;
  };

  mlir::OperationState state(builder_.getUnknownLoc(), opName);
  FactorMap map{{}, renumbered(spec.result)};
  for (const Term& operand : operands) {
    state.addOperands(operand.value);
    map.operands.push_back(renumbered(operand.factors));
  }
  const auto addResult = [&](DType type, const Factors& factors) {
    Shape shape;
    for (int factor : factors) shape.push_back(std::max<int64_t>(sizes[factor], 0));
    state.addTypes(tensorType(context(), type, shape));
  };
  addResult(spec.type, spec.result);
  for (const auto& [type, factors] : spec.sideResults) {
    addResult(type, factors);
    map.sideResults.push_back(renumbered(factors));
  }
  state.addAttributes(spec.attributes);
  state.addAttribute("factors", builder_.getStringAttr(map.toString()));
  if (spec.axes) {
    state.addAttribute("axes", builder_.getStringAttr(toLetters(renumbered(sorted(*spec.axes)))));
  }
  mlir::Operation* op = builder_.create(state);
  const mlir::Value result = checked(op, findFactorOpFault(op));

  if (origin_ == nullptr) {
    setName(op, scope_.empty() ? kindOf(op) : scope_ + "/" + kindOf(op));
  } else {
    inheritOrigin(op, origin_);
  }
  if (strategy_) {
    strategy_->resize(std::max<size_t>(strategy_->size(), all.empty() ? 0 : all.back() + 1));
    setStrategy(op, pick(*strategy_, all));
  }
  return {result, spec.result};
}

mlir::Value TermBuilder::constant(const Tensor& tensor) {
  if (tensor.values.empty()) refuse(scope_, ": the shape ", toString(tensor.shape), " is empty");
  const mlir::DenseElementsAttr values = toAttribute(context(), tensor);
  return ConstantOp::create(builder_, builder_.getUnknownLoc(), values.getType(), values);
}

Term TermBuilder::real(double value) {
  return {constant(Tensor::ofReals(DType::F32, {}, {value})), {}};
}

Term TermBuilder::integer(int64_t value, DType type) {
  return {constant(Tensor::ofIntegers(type, {}, {value})), {}};
}

mlir::Value TermBuilder::iotaOfShape(const Shape& shape) {
  if (llvm::any_of(shape, [](int64_t size) { return size < 1; })) {
    refuse(scope_, ": the shape ", toString(shape), " is empty");
  }
  auto iota =
      IotaOp::create(builder_, builder_.getUnknownLoc(), tensorType(context(), DType::I64, shape));
  return checked(iota, findValueFault(iota));
}

Term TermBuilder::positions(const Factors& factors, const Shape& sizes) {
  return {iotaOfShape(pick(sizes, factors)), factors};
}

DType TermBuilder::resultTypeOf(Function function, const std::vector<Term>& operands) const {
  if (operands.empty()) refuse(scope_, ": an operand is missing");
  if (meaningOf(function).isPredicate) return DType::Bool;
  const DType last = dtypeOf(operands.back().value);
  const size_t first = function == Function::Select && operands.size() > 1 ? 1 : 0;
  return isFloat(last) && dtypeOf(operands[first].value) != last ? DType::F32 : last;
}

Term TermBuilder::apply(Function function, const std::vector<Term>& operands) {
  OpSpec spec{.type = resultTypeOf(function, operands), .attributes = {attribute(function)}};
  // Following the widest operand keeps the result in the order that it lies in memory.
  spec.result =
      std::ranges::max(operands, {}, [](const Term& term) { return term.factors.size(); }).factors;
  for (const Term& operand : operands) spec.result = joined(spec.result, operand.factors);
  return create<ElementwiseOp>(operands, spec);
}

Term TermBuilder::cast(const Term& term, DType type) {
  if (dtypeOf(term.value) == type) return term;
  return create<ElementwiseOp>(
      {term}, {.type = type, .result = term.factors, .attributes = {attribute(Function::Cast)}});
}

Term TermBuilder::arrange(const Term& term, const Factors& order, std::map<int, int64_t> newSizes) {
  if (term.factors == order) return term;
  return create<ElementwiseOp>({term}, {.type = dtypeOf(term.value),
                                        .result = order,
                                        .newSizes = std::move(newSizes),
                                        .attributes = {attribute(Function::Copy)}});
}

Term TermBuilder::reduce(Combiner combiner, const Term& term, const Factors& over) {
  const DType type = dtypeOf(term.value);
  return create<ReduceOp>({term}, {.type = isFloat(type) ? DType::F32 : type,
                                   .result = without(term.factors, over),
                                   .attributes = {attribute(combiner)}});
}

Term TermBuilder::dot(const Term& lhs, const Term& rhs, const Factors& over) {
  const Factors all = joined(joined(common(lhs.factors, rhs.factors), lhs.factors), rhs.factors);
  return create<DotOp>(
      {lhs, rhs}, {.type = resultTypeOf(Function::Mul, {lhs, rhs}), .result = without(all, over)});
}

mlir::NamedAttribute TermBuilder::attribute(llvm::StringRef name, int64_t value) {
  return builder_.getNamedAttr(name, builder_.getI64IntegerAttr(value));
}

mlir::NamedAttribute TermBuilder::attribute(llvm::StringRef name, double value) {
  return builder_.getNamedAttr(name, builder_.getF64FloatAttr(value));
}

mlir::NamedAttribute TermBuilder::attribute(Function function) {
  return builder_.getNamedAttr("function", FunctionAttr::get(context(), function));
}

mlir::NamedAttribute TermBuilder::attribute(Combiner combiner) {
  return builder_.getNamedAttr("combiner", CombinerAttr::get(context(), combiner));
}

void TermBuilder::addFlag(OpSpec& spec, llvm::StringRef name, bool isSet) {
  if (isSet) spec.attributes.push_back(builder_.getNamedAttr(name, builder_.getUnitAttr()));
}

}  // namespace partita::ir

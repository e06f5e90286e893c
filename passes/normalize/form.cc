#include "passes/normalize/form.h"

namespace partita::passes::normalize {
namespace {

bool takesAxes(Operation* op) { return llvm::isa<ir::AxesOp>(op); }

}  // namespace

Operand Operand::of(const ir::Term& term) {
  Operand operand{term};
  for (int factor : term.factors) operand.declared.push_back({factor});
  return operand;
}

Form Form::of(Operation* op) {
  ir::FactorRule rule = ir::plainRule(op);
  Form form{.result = std::move(rule.result), .sizes = std::move(rule.sizes)};
  for (auto [value, factors] : llvm::zip(op->getOperands(), rule.operands)) {
    form.operands.push_back({value, std::move(factors)});
  }
  form.declared = ir::declaredDimsOf(op);
  if (takesAxes(op)) form.axes = ir::axesOf(op);
  return form;
}

void Form::store(Operation* op) const {
  const Factors all = ir::sorted(ir::joined(operandFactors(), result));
  const auto renumbered = [&](const Factors& factors) {
    Factors kept = ir::common(factors, all);
    for (int& factor : kept) factor = llvm::lower_bound(all, factor) - all.begin();
    return kept;
  };
  ir::FactorMap map{{}, renumbered(result)};
  llvm::SmallVector<Value> values;
  ir::DeclaredDims plainDims;
  for (const ir::Term& term : operands) {
    values.push_back(term.value);
    map.operands.push_back(renumbered(term.factors));
    plainDims.push_back(Operand::of({term.value, map.operands.back()}).declared);
  }
  op->setOperands(values);
  ir::setFactorMap(op, map);
  Value made = op->getResult(0);
  made.setType(ir::tensorType(op->getContext(), ir::dtypeOf(made), ir::pick(sizes, result)));
  if (takesAxes(op)) {
    const std::string letters = ir::toLetters(renumbered(ir::sorted(axes)));
    op->setAttr("axes", mlir::StringAttr::get(op->getContext(), letters));
  }

  ir::DeclaredDims dims = declared;
  for (std::vector<Factors>& ofOperand : dims) {
    for (Factors& dim : ofOperand) dim = renumbered(dim);
  }
  if (dims == plainDims) {
    op->removeDiscardableAttr(ir::kDeclaredAttr);
  } else {
    ir::setDeclaredDims(op, dims);
  }
}

Operand Form::operand(size_t index) const {
  return index < declared.size() ? Operand{operands[index], declared[index]}
                                 : Operand::of(operands[index]);
}

void Form::add(const Operand& operand) {
  operands.push_back({operand.value, operand.factors});
  declared.push_back(operand.declared);
}

void Form::keepOnly(size_t index) {
  const Operand kept = operand(index);
  operands.clear();
  declared.clear();
  add(kept);
}

Factors Form::operandFactors() const {
  Factors all;
  for (const ir::Term& term : operands) all = ir::joined(std::move(all), term.factors);
  return all;
}

Factors Form::onlyInOperand(size_t index) const {
  return ir::sorted(ir::without(operands[index].factors, result));
}

Factors Form::onlyInResult() const { return ir::sorted(ir::without(result, operandFactors())); }

void Form::substitute(const std::vector<Factors>& replacements) {
  const auto replace = [&](Factors& factors) {
    Factors replaced;
    for (int factor : factors) llvm::append_range(replaced, replacements[factor]);
    factors = std::move(replaced);
  };
  for (ir::Term& term : operands) replace(term.factors);
  for (std::vector<Factors>& dims : declared) llvm::for_each(dims, replace);
  replace(result);
  replace(axes);
}

Factors addFactors(Shape& sizes, const Shape& more) {
  const Factors added = ir::firstFactors(more.size(), sizes.size());
  llvm::append_range(sizes, more);
  return added;
}

int64_t sizeOf(const Factors& factors, const Shape& sizes) {
  return elementCount(ir::pick(sizes, factors));
}

int64_t sizeOf(Value value) { return elementCount(ir::shapeOf(value)); }

bool areSameSet(const Factors& first, const Factors& second) {
  return ir::sorted(first) == ir::sorted(second);
}

Form expand(const ir::Term& term, Shape& sizes) {
  Form form = Form::of(term.value.getDefiningOp());
  std::vector<Factors> renamed(form.sizes.size());
  for (auto [own, given] : llvm::zip(form.result, term.factors)) renamed[own] = {given};
  for (auto [name, size] : llvm::zip(renamed, form.sizes)) {
    if (name.empty()) name = addFactors(sizes, {size});
  }
  form.substitute(renamed);
  form.sizes = sizes;
  return form;
}

bool isPinned(Operation* op) {
  return op->getDiscardableAttr(kPinnedAttr) || op->getDiscardableAttr(ir::kShardAttr) ||
         op->getDiscardableAttr(ir::kDetachedAttr);
}

bool isRearranging(Operation* op) { return llvm::isa<ir::RegroupingOp>(op); }

bool isOfKind(Operation* op, ir::KernelKind kind) {
  auto computed = llvm::dyn_cast<ir::FactorOp>(op);
  return computed && computed.kernelKind() == kind;
}

std::optional<Function> functionOf(Value value) {
  auto op = madeBy<ir::ElementwiseOp>(value);
  return op ? std::optional(op.getFunction()) : std::nullopt;
}

bool isSplat(Value value, double number) { return ir::splatOf(value) == number; }

Operation* createOp(Operation* origin, llvm::StringRef opName, const Form& form, DType type,
                    llvm::ArrayRef<mlir::NamedAttribute> attributes) {
  mlir::OperationState state(origin->getLoc(), opName);
  state.addTypes(ir::tensorType(origin->getContext(), type, {}));
  state.addAttributes(attributes);
  Operation* op = mlir::OpBuilder(origin).create(state);
  form.store(op);
  const std::string scope = ir::nameOf(origin);
  ir::setName(op, scope.empty() ? ir::kindOf(op) : scope + "/" + ir::kindOf(op));
  return op;
}

Operation* createElementwise(Operation* origin, Function function, const Form& form, DType type) {
  return createOp(origin, ir::ElementwiseOp::getOperationName(), form, type,
                  {{"function", ir::FunctionAttr::get(origin->getContext(), function)}});
}

Operand apply(Operation* origin, Function function, const std::vector<ir::Term>& operands,
              const Shape& sizes, DType type) {
  Form form{.sizes = sizes};
  for (const ir::Term& term : operands) form.add(Operand::of(term));
  form.result = form.operandFactors();
  return Operand::of({createElementwise(origin, function, form, type)->getResult(0), form.result});
}

Value createConstant(Operation* origin, const ir::Tensor& tensor) {
  const mlir::DenseElementsAttr values = ir::toAttribute(origin->getContext(), tensor);
  mlir::OpBuilder builder(origin);
  return ir::ConstantOp::create(builder, origin->getLoc(), values.getType(), values);
}

Operand createScalar(Operation* origin, double number, DType type) {
  return Operand::of({createConstant(origin, ir::Tensor::ofReals(type, {}, {number})), {}});
}

void takeOver(Operation* op, Operation* replacement) {
  for (llvm::StringRef name : {ir::kNameAttr, ir::kShardAttr, kPinnedAttr, ir::kDetachedAttr}) {
    if (const mlir::Attribute kept = op->getDiscardableAttr(name)) {
      replacement->setDiscardableAttr(name, kept);
    }
  }
  op->getResult(0).replaceAllUsesWith(replacement->getResult(0));
}

}  // namespace partita::passes::normalize

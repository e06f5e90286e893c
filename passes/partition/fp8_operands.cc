#include "passes/partition/fp8_operands.h"

#include "base/tensors/float8.h"
#include "ir/analysis/routed_values.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/elementwise.h"
#include "ir/dialect/types.h"
#include "passes/partition/layouts.h"

namespace partita::passes {
namespace {

using ir::Fp8Role;
using ir::Function;
using ir::Term;

// The scale of a row of zeros. The product of two is still a normal number.
constexpr double kLeastScale = 0x1p-60;

Fp8Role roleOf(mlir::OpOperand& operand) {
  return (*ir::fp8RolesOf(operand.getOwner()))[operand.getOperandNumber()];
}

Layout restingLayoutOfValue(mlir::Value value) {
  return restingLayoutOf(value.getDefiningOp(),
                         llvm::cast<mlir::OpResult>(value).getResultNumber());
}

// Such as the copy that makes the backward pass gather a saved value again.
bool isPlainCopy(mlir::Value value) {
  mlir::Operation* op = value.getDefiningOp();
  if (!ir::appliesOneOf(op, {Function::Copy})) return false;
  const ir::FactorMap map = ir::factorMapOf(op);
  return map.operands[0] == map.result;
}

// A gradient of one part, which is no partial sum, is only on its way to another layout.
bool isOnlyMoved(mlir::Value value) {
  auto sum = value.getDefiningOp<ir::AddPartsOp>();
  if (!sum || sum->getNumOperands() != 1) return false;
  const auto part = llvm::cast<mlir::OpResult>(sum->getOperand(0));
  mlir::Operation* maker = part.getOwner();
  // The sum is where a marked product's result gets its scales.
  if (ir::dtypeOf(part) != ir::dtypeOf(value) || ir::fp8RolesOf(maker)) return false;
  if (part.getResultNumber() == 0 && ir::heldLayoutOf(maker)) return true;
  return llvm::isa<ir::FactorOp>(maker) &&
         ownLayoutOf(maker, part.getResultNumber()).partial.empty();
}

// The least power of two that brings `largest` below the type's largest number. It is infinite if
// `largest` is not finite, so that no product hides that.
Term scaleFor(Fp8Builder& builder, const Term& largest, DType type) {
  const double limit = type == DType::F8E4M3 ? Float8E4M3::kLargest : Float8E5M2::kLargest;
  const Term twice = builder.derive(Function::Mul, {largest, builder.real(2 / limit)});
  const Term held = builder.derive(Function::Max, {twice, builder.real(kLeastScale)});
  return builder.derive(Function::Binade, {held});
}

}  // namespace

mlir::Value sourceOf(mlir::Value value) {
  while (isPlainCopy(value) || isOnlyMoved(value)) value = value.getDefiningOp()->getOperand(0);
  return value;
}

Term Fp8Builder::over(mlir::Value value, const Layout& layout) {
  splitAs(layout.dims);
  return {value, ir::firstFactors(layout.dims.size())};
}

Term Fp8Builder::multiply(Function function, const Term& values, const Term& by, DType type) {
  return create<ir::ElementwiseOp>(
      {values, by}, {.type = type, .result = values.factors, .attributes = {attribute(function)}});
}

Term Fp8Builder::derive(Function function, const std::vector<Term>& operands) {
  Term term = apply(function, operands);
  term.value.getDefiningOp()->setDiscardableAttr(ir::kScaleAttr, builder_.getUnitAttr());
  return term;
}

ir::Factors scaledDimsOf(mlir::Operation* product, size_t operand) {
  const ir::Fp8Roles roles = *ir::fp8RolesOf(product);
  if (roles[operand] == Fp8Role::Weight) return {};
  const ir::FactorMap map = ir::factorMapOf(product);
  // A row has the same scale in all three of a layer's products.
  ir::Factors rows = roles[1 - operand] == Fp8Role::Weight ? map.result : map.operands[1 - operand];
  if (auto routing = llvm::dyn_cast<ir::RoutingOp>(product)) {
    const ir::RoutingFactors factors = ir::routingFactorsOf(routing);
    rows = ir::joined(factors.experts, factors.tokens);
  }
  ir::Factors dims;
  for (auto [dim, factor] : llvm::enumerate(map.operands[operand])) {
    if (ir::has(rows, factor)) dims.push_back(static_cast<int>(dim));
  }
  return dims;
}

Fp8Operands::Key Fp8Operands::keyOf(mlir::OpOperand& operand) const {
  return {pieceOf(operand.getOwner()).scope(), sourceOf(operand.get()).getAsOpaquePointer(),
          scaledDimsOf(operand.getOwner(), operand.getOperandNumber()), roleOf(operand)};
}

Fp8Operand Fp8Operands::of(mlir::Operation* product, size_t operand) {
  mlir::OpOperand& use = product->getOpOperand(operand);
  if (!has(use)) roundTogether({&use}, product);
  Fp8Operand rounded = known_.at(keyOf(use));
  // Attention's own gradient keeps its result, so the codes need not wait too.
  if (remakesCodes_ && sourceOf(use.get()).getDefiningOp<ir::AttentionOp>() &&
      ir::fp8RolesOf(product)->front() == Fp8Role::Gradient) {
    rounded.codes = mlir::OpBuilder(product).clone(*rounded.codes.getDefiningOp())->getResult(0);
  }
  if (!isPlainCopy(use.get())) return rounded;
  mlir::Value& copy = copies_[{use.get(), rounded.codes}];
  if (!copy) {
    Fp8Builder builder(product);
    const Term codes = builder.over(rounded.codes, restingLayoutOfValue(rounded.codes));
    copy = builder.apply(Function::Copy, {codes}).value;
  }
  return {copy, rounded.scales};
}

void Fp8Operands::roundTogether(llvm::ArrayRef<mlir::OpOperand*> operands, mlir::Operation* place) {
  const Fp8Role role = roleOf(*operands.front());
  Fp8Builder builder(place);
  mlir::Operation* named = place->getPrevNode();
  // The planner charges a kernel to the op whose name it bears, and this work joins the source's.
  const auto nameAfter = [&](mlir::Value source) {
    const std::string name = ir::nameOf(source.getDefiningOp());
    for (; named->getNextNode() != place; named = named->getNextNode()) {
      mlir::Operation* made = named->getNextNode();
      if (!name.empty()) ir::setName(made, name);
    }
  };

  mlir::Value source;
  Term largest;
  for (mlir::OpOperand* operand : operands) {
    source = sourceOf(operand->get());
    const Term values = builder.over(source, restingLayoutOfValue(source));
    const ir::Factors rows = scaledDimsOf(operand->getOwner(), operand->getOperandNumber());
    const Term own = builder.reduce(ir::Combiner::Max, builder.apply(Function::Abs, {values}),
                                    ir::without(values.factors, rows));
    largest = largest.value ? builder.derive(Function::Max, {own, {largest.value, rows}}) : own;
    nameAfter(source);
  }
  const Term scales = scaleFor(builder, largest, ir::fp8TypeFor(role));
  const Term inverse = builder.derive(Function::Div, {builder.real(1), scales});
  for (mlir::OpOperand* operand : operands) {
    source = sourceOf(operand->get());
    const Term values = builder.over(source, restingLayoutOfValue(source));
    const ir::Factors rows = scaledDimsOf(operand->getOwner(), operand->getOperandNumber());
    const Term codes =
        builder.multiply(Function::Mul, values, {inverse.value, rows}, ir::fp8TypeFor(role));
    known_[keyOf(*operand)] = {codes.value, scales.value};
    nameAfter(source);
  }
}

}  // namespace partita::passes

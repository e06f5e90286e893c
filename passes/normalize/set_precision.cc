// Gives parameters and activations a 16-bit type. What would lose its meaning in 16 bits stays f32:
// inputs and constants, what is computed from integers and constants alone, angles, masks and
// scores, sums with their terms and what is made of them, losses, and what is about to become an
// integer.

#include <cmath>

#include "ir/dialect/elementwise.h"
#include "ir/dialect/generation.h"
#include "ir/dialect/precision_notes.h"
#include "passes/normalize/form.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_SETPRECISION
#include "passes/passes.h.inc"

namespace normalize {
namespace {

// How much of what a value is computed from must stay f32.
enum class Need {
  None,
  Range,             // What may outgrow 16 bits on its way to a sum or a quotient.
  SinceLastProduct,  // That, and all else after the last product.
  WithLastProduct,
  Everything
};

bool holdsFloats(Value value) { return isFloat(ir::dtypeOf(value)); }

bool isProduct(Operation* op) { return llvm::isa<ir::ProductOp>(op); }

// Importers compare such a result with the updates, to find the one that won.
bool picksAnUpdate(Operation* op) {
  auto scatter = llvm::dyn_cast<ir::ScatterOp>(op);
  return scatter && scatter.getCombiner() != ir::Combiner::Product;
}

bool keepsF32(Operation* op) {
  const auto isMarked = [](Value value) {
    return value.getDefiningOp()->hasAttr(ir::kKeepsF32Attr);
  };
  // Small changes to state would be lost in 16 bits.
  auto parameter = llvm::dyn_cast<ir::ParameterOp>(op);
  if (parameter && parameter.getRole() == WeightRole::Statistic) return true;
  return isMarked(op->getResult(0)) || (isProduct(op) && llvm::any_of(op->getOperands(), isMarked));
}

bool isPointwise(Operation* op) { return llvm::isa<ir::ElementwiseOp>(op) || isRearranging(op); }

bool isSumOrProduct(Operation* op) {
  if (auto pool = llvm::dyn_cast<ir::PoolOp>(op)) {
    return pool.getPooling() == ir::Pooling::Sum && pool.getScale().convertToDouble() >= 1;
  }
  auto reduce = llvm::dyn_cast<ir::ReduceOp>(op);
  return llvm::isa<ir::CumSumOp>(op) ||
         (reduce &&
          llvm::is_contained({ir::Combiner::Sum, ir::Combiner::Product}, reduce.getCombiner()));
}

// Whether its result is about as large as its operands.
bool keepsRange(Operation* op) {
  return isRearranging(op) || llvm::isa<ir::DropoutOp>(op) ||
         ir::appliesOneOf(
             op, {Function::Add, Function::Sub, Function::Neg, Function::Abs, Function::Relu,
                  Function::Max, Function::Min, Function::Select, Function::Cast});
}

// Whether the op may bring the operand back from beyond the range of 16 bits.
bool mayShrink(mlir::OpOperand& operand) {
  Operation* op = operand.getOwner();
  const auto isNumber = [](Value value) { return ir::splatOf(value).has_value(); };
  if (ir::appliesOneOf(op, {Function::Mul, Function::Div}) &&
      isNumber(op->getOperand(1 - operand.getOperandNumber()))) {
    const bool isDivisor = ir::appliesOneOf(op, {Function::Div}) && operand.getOperandNumber() == 1;
    return isDivisor || operand.get().getDefiningOp<ir::DotOp>();
  }
  return isSumOrProduct(op) || ir::appliesOneOf(op, {Function::Div, Function::Pow});
}

Need needOf(mlir::OpOperand& operand, Need ofResult) {
  Operation* op = operand.getOwner();
  if (ofResult == Need::Everything || ir::appliesOneOf(op, {Function::Sin, Function::Cos})) {
    return Need::Everything;
  }
  const bool isMask =
      llvm::isa<ir::AttentionOp>(op) && operand.getOperandNumber() == ir::AttentionOp::kMask;
  if (isMask || llvm::isa<ir::SoftmaxOp, ir::TopKOp>(op)) return Need::WithLastProduct;

  Need passed = isPointwise(op) ? ofResult : Need::None;
  if (llvm::isa<ir::GatherOp, ir::ScatterAddOp, ir::ScatterOp, ir::DropoutOp, ir::ReduceOp>(op)) {
    passed = std::min(ofResult, Need::Range);
  }
  auto output = llvm::dyn_cast<ir::OutputOp>(op);
  const bool isLoss = output && output.getLabel().starts_with(training::kReservedPrefix);
  const bool becomesInteger =
      ir::appliesOneOf(op, {Function::Cast}) && !holdsFloats(op->getResult(0));
  if (isLoss || becomesInteger ||
      ir::appliesOneOf(op, {Function::Sqrt, Function::Rsqrt, Function::Log, Function::Log1p,
                            Function::Log2, Function::Log10, Function::LogGamma})) {
    return std::max(passed, Need::SinceLastProduct);
  }
  return std::max(passed, mayShrink(operand) ? Need::Range : Need::None);
}

llvm::DenseMap<Value, Need> findNeeds(mlir::ModuleOp graph) {
  llvm::DenseMap<Value, Need> needs;
  for (Operation& op : llvm::reverse(ir::bodyOf(graph))) {
    const Need ofResult = op.getNumResults() == 0 ? Need::None : needs.lookup(op.getResult(0));
    for (mlir::OpOperand& operand : op.getOpOperands()) {
      if (!holdsFloats(operand.get())) continue;
      Need& need = needs[operand.get()];
      need = std::max(need, needOf(operand, ofResult));
    }
  }
  return needs;
}

class PrecisionSetter {
 public:
  PrecisionSetter(mlir::ModuleOp graph, DType narrow) : narrow_(narrow), needs_(findNeeds(graph)) {}

  void visit(Operation* op) {
    if (op->getNumResults() == 0) return;
    Value result = op->getResult(0);
    if (llvm::isa<ir::InputOp>(op) || readsAny(op, ofInputs_)) ofInputs_.insert(result);
    if (!holdsFloats(result)) return;
    if (llvm::isa<ir::GivenOp>(op) || isProduct(op) || readsAny(op, activations_)) {
      activations_.insert(result);
    }
    if (isExtreme(op)) extremes_.insert(result);
    if (isStatistic(op)) statistics_.insert(result);

    const DType type = typeFor(op);
    const DType made = isWideProduct(op) ? DType::F32 : type;
    result.setType(ir::tensorType(op->getContext(), made, ir::shapeOf(result)));
    if (!isProduct(op)) return;
    for (mlir::OpOperand& operand : op->getOpOperands().take_front(ir::AttentionOp::kMask)) {
      if (holdsFloats(operand.get())) operand.set(castTo(type, operand.get(), op));
    }
    if (!llvm::isa<ir::PagedAttentionOp>(op)) return;
    for (Value cache : op->getOperands().slice(ir::kKeyCache, 2)) {
      cache.setType(ir::tensorType(op->getContext(), type, ir::shapeOf(cache)));
    }
  }

 private:
  static bool readsAny(Operation* op, const llvm::DenseSet<Value>& values) {
    return llvm::any_of(op->getOperands(), [&](Value value) { return values.contains(value); });
  }

  // Scores and sums of squares: of 16-bit operands, with an f32 result.
  bool isWideProduct(Operation* op) const {
    const Need need = needs_.lookup(op->getResult(0));
    if (!llvm::isa<ir::DotOp>(op) || need == Need::None || need == Need::Everything) return false;
    return need == Need::WithLastProduct || op->getOperand(0) == op->getOperand(1) ||
           llvm::all_of(op->getOperands(), [&](Value value) { return ofInputs_.contains(value); });
  }

  // A sum, and what is made of it until that meets a 16-bit activation.
  bool isStatistic(Operation* op) const {
    if (isSumOrProduct(op) || isWideProduct(op)) return true;
    const auto isNarrowActivation = [](Value value) {
      return byteWidth(ir::dtypeOf(value)) == 2 && !value.getDefiningOp<ir::ParameterOp>();
    };
    return isPointwise(op) && readsAny(op, statistics_) &&
           llvm::none_of(op->getOperands(), isNarrowActivation);
  }

  bool mayOutgrow(Operation* op) const {
    if (llvm::isa<ir::SoftmaxOp, ir::ScatterAddOp>(op)) return true;
    if (!keepsRange(op)) return isPointwise(op);
    return llvm::any_of(op->getOperands(), [&](Value value) {
      return ir::dtypeOf(value) == DType::F32 && activations_.contains(value);
    });
  }

  // Whether the result may hold a number that 16 bits would make infinite or zero, or that would
  // swallow what is added to it.
  bool isExtreme(Operation* op) const {
    auto constant = llvm::dyn_cast<ir::ConstantOp>(op);
    if (!constant) {
      // A mean is no larger for being of many terms.
      if (ir::appliesOneOf(op, {Function::Div}) && ir::splatOf(op->getOperand(1)) &&
          isSumOrProduct(op->getOperand(0).getDefiningOp())) {
        return extremes_.contains(op->getOperand(0));
      }
      return (isPointwise(op) || llvm::isa<ir::ReduceOp>(op)) && readsAny(op, extremes_) &&
             !ir::appliesOneOf(op, {Function::Exp, Function::Tanh, Function::Sigmoid});
    }
    constexpr double kHuge = 1e4;
    const double tiny = narrow_ == DType::F16 ? 0x1p-14 : 0;
    const std::optional<double> only = ir::splatOf(constant);
    return llvm::any_of(only ? std::vector{*only} : ir::toTensor(constant).reals(), [&](double x) {
      return (std::isfinite(x) && std::fabs(x) >= kHuge) || (only && x != 0 && std::fabs(x) < tiny);
    });
  }

  DType typeFor(Operation* op) const {
    const Value result = op->getResult(0);
    if (ir::appliesOneOf(op, {Function::Copy})) return ir::dtypeOf(op->getOperand(0));
    const DType given = ir::dtypeOf(result);
    const Need need = needs_.lookup(result);
    if (need == Need::Everything || keepsF32(op)) return given;
    if (isProduct(op)) return narrow_;
    if (given != DType::F32 || llvm::isa<ir::InputOp>(op)) return given;
    if (isOfKind(op, ir::KernelKind::View) || isOfKind(op, ir::KernelKind::Lookup) ||
        picksAnUpdate(op)) {
      return ir::dtypeOf(op->getOperand(0));
    }
    if (need > Need::Range && (isPointwise(op) || llvm::isa<ir::ParameterOp>(op))) return given;
    if ((need != Need::None && mayOutgrow(op)) || statistics_.contains(result)) return given;
    if (llvm::isa<ir::ReduceOp, ir::CumSumOp, ir::CrossEntropyOp>(op)) return given;
    return activations_.contains(result) && !extremes_.contains(result) ? narrow_ : given;
  }

  Value castTo(DType type, Value value, Operation* reader) {
    if (ir::dtypeOf(value) == type) return value;
    Value& cast = casts_[{value, static_cast<int>(type)}];
    if (!cast) {
      Shape sizes;
      const Factors factors = addFactors(sizes, ir::shapeOf(value));
      cast = apply(reader, Function::Cast, {{value, factors}}, sizes, type).value;
    }
    return cast;
  }

  DType narrow_;
  llvm::DenseMap<Value, Need> needs_;
  llvm::DenseSet<Value> activations_;
  llvm::DenseSet<Value> ofInputs_;
  llvm::DenseSet<Value> extremes_;
  llvm::DenseSet<Value> statistics_;
  llvm::DenseMap<std::pair<Value, int>, Value> casts_;
};

struct SetPrecision : impl::SetPrecisionBase<SetPrecision> {
  using Base::Base;

  void run(mlir::ModuleOp graph) override {
    const DType type = dtype;
    if (type == DType::F32) return markAllAnalysesPreserved();
    if (!isComputedFloat(type)) {
      refuse("cannot compute in ", nameOf(type), "; use f32, bf16 or f16");
    }
    PrecisionSetter setter(graph, type);
    for (Operation& op : ir::bodyOf(graph)) setter.visit(&op);
  }
};

}  // namespace
}  // namespace normalize
}  // namespace partita::passes

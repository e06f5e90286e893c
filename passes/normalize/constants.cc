#include "passes/normalize/constants.h"

#include "ir/dialect/functions.h"
#include "ir/ops/row_dropout.h"

namespace partita::passes::normalize {
namespace {

// Progressions stay within this, so that two can be added without overflow.
constexpr double kLargest = 0x1p60;

bool isInteger(DType type) { return type == DType::I32 || type == DType::I64; }

// No element is further than this from 0.
double magnitudeOf(const Progression& progression, const Shape& shape) {
  double magnitude = std::fabs(progression.first);
  for (auto [step, size] : llvm::zip(progression.steps, shape)) {
    magnitude += std::fabs(step) * static_cast<double>(size - 1);
  }
  return magnitude;
}

Progression scaled(Progression progression, int64_t by) {
  progression.first *= by;
  for (int64_t& step : progression.steps) step *= by;
  return progression;
}

Progression sum(Progression left, const Progression& right) {
  left.first += right.first;
  for (auto [step, other] : llvm::zip(left.steps, right.steps)) step += other;
  return left;
}

bool isUniform(const Progression& progression) {
  return llvm::all_of(progression.steps, [](int64_t step) { return step == 0; });
}

int64_t workOf(Operation* op) {
  if (!llvm::isa<ir::ProductOp>(op)) return sizeOf(op->getResult(0));
  double work = 1;
  Shape sizes = ir::plainRule(op).sizes;
  if (auto convolution = llvm::dyn_cast<ir::ConvolutionOp>(op)) {
    sizes = ir::pick(sizes, convolution.factorRule().products.front());
  }
  for (int64_t size : sizes) work *= static_cast<double>(size);
  return static_cast<int64_t>(std::min(work, kLargest));
}

}  // namespace

std::pair<int64_t, int64_t> Progression::bounds(const Shape& shape) const {
  std::pair<int64_t, int64_t> bounds{first, first};
  for (auto [step, size] : llvm::zip(steps, shape)) {
    (step < 0 ? bounds.first : bounds.second) += step * (size - 1);
  }
  return bounds;
}

Constants::Constants(mlir::ModuleOp graph) {
  for (Operation& op : ir::bodyOf(graph)) {
    // Dropout draws another mask in every step, whatever it drops from.
    if (ir::drawsRandomNumbers(&op)) continue;
    if (!llvm::isa<ir::MadeInPlaceOp, ir::FactorOp>(op) || isPinned(&op) ||
        !llvm::all_of(op.getOperands(), [&](Value operand) { return isConstant(operand); })) {
      continue;
    }
    const Value result = op.getResult(0);
    int64_t work = workOf(&op);
    for (Value operand : op.getOperands()) work = std::max(work, work_[operand]);
    work_[result] = work;

    const DType type = ir::dtypeOf(result);
    std::optional<Progression> progression = isInteger(type) ? derive(&op) : std::nullopt;
    if (progression && magnitudeOf(*progression, ir::shapeOf(result)) <=
                           (type == DType::I32 ? INT32_MAX : kLargest)) {
      progressions_[result] = std::move(*progression);
    }
  }
}

bool Constants::isCheap(Value value, int64_t mostWork) const {
  return isConstant(value) && work_.at(value) <= mostWork;
}

const ir::Tensor* Constants::evaluate(Value value, int64_t mostWork) {
  return isCheap(value, mostWork) ? evaluator_.evaluate(value) : nullptr;
}

std::optional<Progression> Constants::progressionOf(Value value) const {
  const auto found = progressions_.find(value);
  return found == progressions_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Progression> Constants::differenceOf(Value comparison) const {
  auto op = comparison.getDefiningOp<ir::ElementwiseOp>();
  if (!op || op->getNumOperands() != 2 || !ir::meaningOf(op.getFunction()).isPredicate) {
    return std::nullopt;
  }
  const std::optional<Progression> left = ofOperand(op, 0);
  const std::optional<Progression> right = ofOperand(op, 1);
  return left && right ? std::optional(sum(*left, scaled(*right, -1))) : std::nullopt;
}

std::optional<Progression> Constants::ofOperand(Operation* op, size_t index) const {
  const std::optional<Progression> own = progressionOf(op->getOperand(index));
  if (!own) return std::nullopt;
  const ir::FactorMap map = ir::factorMapOf(op);
  Shape steps(ir::kMaxFactors, 0);
  for (auto [factor, step] : llvm::zip(map.operands[index], own->steps)) steps[factor] = step;
  return Progression{own->first, ir::pick(steps, map.result)};
}

// Importers check indices by looking them up in a table that gives them back.
std::optional<Progression> Constants::ofLookUpInIota(Operation* gather) const {
  const Value table = gather->getOperand(0);
  const ir::FactorMap map = ir::factorMapOf(gather);
  std::optional<Progression> indices = ofOperand(gather, 1);
  if (!indices || !table.getDefiningOp<ir::IotaOp>() || map.operands[0] != map.onlyInOperand(0)) {
    return std::nullopt;
  }
  const auto [least, greatest] = indices->bounds(ir::shapeOf(gather->getResult(0)));
  return least >= 0 && greatest < sizeOf(table) ? indices : std::nullopt;
}

std::optional<Progression> Constants::derive(Operation* op) const {
  const Shape shape = ir::shapeOf(op->getResult(0));
  if (llvm::isa<ir::IotaOp>(op)) {
    Progression iota{0, rowMajorStrides(shape)};
    for (auto [step, size] : llvm::zip(iota.steps, shape)) step = size > 1 ? step : 0;
    return iota;
  }
  if (auto constant = llvm::dyn_cast<ir::ConstantOp>(op)) {
    if (!constant.getValue().isSplat()) return fitProgression(ir::toTensor(constant));
    const auto only = constant.getValue().getSplatValue<llvm::APInt>();
    return Progression{only.getSExtValue(), Shape(shape.size(), 0)};
  }
  if (llvm::isa<ir::GatherOp>(op)) return ofLookUpInIota(op);
  auto elementwise = llvm::dyn_cast<ir::ElementwiseOp>(op);
  if (!elementwise) return std::nullopt;
  std::optional<Progression> left = ofOperand(op, 0);
  std::optional<Progression> right = ofOperand(op, op->getNumOperands() - 1);
  if (!left || !right) return std::nullopt;
  switch (elementwise.getFunction()) {
    case Function::Copy:
    case Function::Cast:
      return left;
    case Function::Neg:
      return scaled(*left, -1);
    case Function::Add:
      return sum(*left, *right);
    case Function::Sub:
      return sum(*left, scaled(*right, -1));
    case Function::Mul:
      if (!isUniform(*right)) std::swap(left, right);
      if (!isUniform(*right) || magnitudeOf(*left, shape) * std::fabs(right->first) > kLargest) {
        return std::nullopt;
      }
      return scaled(*left, right->first);
    default:
      return std::nullopt;
  }
}

std::optional<Progression> fitProgression(const ir::Tensor& integers) {
  const auto isHuge = [](ir::Scalar value) { return std::fabs(value.integer) > kLargest; };
  if (llvm::any_of(integers.values, isHuge)) return std::nullopt;
  Progression fitted{integers.integer(0)};
  for (auto [size, stride] : llvm::zip(integers.shape, rowMajorStrides(integers.shape))) {
    fitted.steps.push_back(size > 1 ? integers.integer(stride) - fitted.first : 0);
  }
  if (magnitudeOf(fitted, integers.shape) > kLargest ||
      ir::stridedOffsets(integers.shape, fitted.steps, fitted.first) != integers.integers()) {
    return std::nullopt;
  }
  return fitted;
}

bool compare(Function comparison, int64_t difference) {
  return ir::meaningOf(comparison).onIntegers(difference, 0) != 0;
}

}  // namespace partita::passes::normalize

#include "compiler/import/arrays/known_values.h"

#include "llvm/ADT/SetVector.h"
#include "mlir/IR/IRMapping.h"

#include "base/support/text.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "ir/ops/row_dropout.h"

namespace partita::arrays {
namespace {

int64_t workOf(mlir::Operation* op) {
  Shape sizes = ir::shapeOf(op->getResult(0));
  if (llvm::isa<ir::DotOp>(op)) sizes = ir::plainRule(op).sizes;
  if (auto pool = llvm::dyn_cast<ir::PoolOp>(op)) llvm::append_range(sizes, pool.getKernel());
  if (auto convolution = llvm::dyn_cast<ir::ConvolutionOp>(op)) {
    const ir::FactorRule rule = convolution.factorRule();
    sizes = ir::pick(rule.sizes, rule.products.front());
  }
  int64_t work = 1;
  for (int64_t size : sizes) {
    if (llvm::MulOverflow(work, size, work)) return INT64_MAX;
  }
  return work;
}

}  // namespace

void KnownValues::addParameter(mlir::Value parameter, Reader read) {
  parameters_[parameter] = std::move(read);
}

KnownValues::Origin KnownValues::originOf(mlir::Value value) {
  // Ops are only ever appended, each after its operands.
  while (!origins_.contains(value)) {
    lastSeen_ = lastSeen_ == nullptr ? &ir::bodyOf(graph_).front() : lastSeen_->getNextNode();
    if (lastSeen_->getNumResults() == 0) continue;
    const bool varies = llvm::isa<ir::InputOp>(lastSeen_) || ir::drawsRandomNumbers(lastSeen_);
    Origin origin{varies ? lastSeen_ : nullptr, llvm::isa<ir::ParameterOp>(lastSeen_),
                  workOf(lastSeen_)};
    for (mlir::Value operand : lastSeen_->getOperands()) {
      const Origin& earlier = origins_[operand];
      if (origin.input == nullptr) origin.input = earlier.input;
      origin.hasParameter |= earlier.hasParameter;
      origin.work = std::max(origin.work, earlier.work);
    }
    origins_[lastSeen_->getResult(0)] = origin;
  }
  return origins_[value];
}

const ir::Tensor* KnownValues::find(mlir::Value value, int64_t budget) {
  const Origin origin = originOf(value);
  if (origin.input != nullptr || origin.hasParameter || origin.work > budget) return nullptr;
  return evaluator_.evaluate(value);
}

mlir::Value KnownValues::withParametersRead(const Array& array) {
  llvm::SetVector<mlir::Operation*> found;
  found.insert(array.value.getDefiningOp());
  for (size_t next = 0; next < found.size(); ++next) {
    for (mlir::Value operand : found[next]->getOperands()) {
      if (originOf(operand).hasParameter) found.insert(operand.getDefiningOp());
    }
  }
  auto ops = found.takeVector();
  llvm::sort(ops, [](mlir::Operation* a, mlir::Operation* b) { return a->isBeforeInBlock(b); });

  mlir::OpBuilder atEnd(ir::bodyOf(graph_).getTerminator());
  mlir::IRMapping copies;
  for (mlir::Operation* op : ops) {
    if (const Reader read = parameters_.lookup(op->getResult(0))) {
      copies.map(op->getResult(0), array.builder->constant(read()));
    } else {
      atEnd.clone(*op, copies);
    }
  }
  return copies.lookup(array.value);
}

ir::Tensor KnownValues::require(const Array& array, const std::string& role) {
  if (array.isEmpty()) return {ir::computeTypeFor(array.type), array.shape, {}};
  const Origin origin = originOf(array.value);
  if (origin.input != nullptr && ir::drawsRandomNumbers(origin.input)) {
    refuse(role, " depends on random numbers, but must be known when compiling");
  }
  if (origin.input != nullptr) {
    refuse(role, " depends on the values of the input ", printable(ir::nameOf(origin.input)),
           ", but must be known when compiling; export it as a constant");
  }
  if (origin.work > kAffordable) {
    refuse(role, " must be known when compiling, but takes an op of ", origin.work,
           " elements to work out; export it as a constant");
  }
  return *evaluator_.evaluate(origin.hasParameter ? withParametersRead(array) : array.value);
}

}  // namespace partita::arrays

// Changes of layout.

#include "ir/ops/support.h"

namespace partita::ir {
namespace {

std::string findMoveFault(mlir::Value from, mlir::Value to) {
  if (!isPartitioned(from) || !isPartitioned(to)) return "needs partitioned tensors";
  if (shapeOf(from) != shapeOf(to) || dtypeOf(from) != dtypeOf(to)) {
    return concat("turns ", nameOf(dtypeOf(from)), toString(shapeOf(from)), " into ",
                  nameOf(dtypeOf(to)), toString(shapeOf(to)));
  }
  return firstFault({findValueFault(from), findValueFault(to)});
}

}  // namespace

mlir::LogicalResult ReshardOp::verify() {
  if (!layoutOf(getResult()).partial.empty()) return report(*this, "cannot make a partial value");
  return report(*this, findMoveFault(getInput(), getResult()));
}

mlir::LogicalResult verifyCollectiveOp(mlir::Operation* op) {
  const mlir::Value from = op->getOperand(0);
  const mlir::Value to = op->getResult(0);
  if (failed(report(op, findMoveFault(from, to)))) return mlir::failure();
  const ReshardKind kind = llvm::cast<CollectiveOp>(op).kind();
  if (describeStep(kind, meshOf(op), layoutOf(from), layoutOf(to))) return mlir::success();
  return op->emitOpError("cannot turn ") << from.getType() << " into " << to.getType();
}

}  // namespace partita::ir

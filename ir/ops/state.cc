// What a training step needs beside functions of tensors: sums of parts, the loop over
// microbatches, and changes to weights.

#include "ir/ops/support.h"

namespace partita::ir {
namespace {

std::string findMismatch(mlir::Value a, mlir::Value b) {
  if (shapeOf(a) != shapeOf(b)) {
    return concat("mixes the shapes ", toString(shapeOf(a)), " and ", toString(shapeOf(b)));
  }
  return layoutOf(a) == layoutOf(b) ? "" : "mixes layouts";
}

std::string findSumFault(mlir::Operation* op) {
  std::string fault =
      firstFault({op->getNumOperands() == 0 ? "has no operand" : "",
                  findValueFault(op->getResult(0)), expectOneType(op, op->getOperands())});
  for (mlir::Value part : op->getOperands()) {
    fault = firstFault({fault, findMismatch(part, op->getResult(0)),
                        layoutOf(part).reduction == Reduction::Sum ? "" : "needs parts of a sum"});
  }
  return fault;
}

}  // namespace

mlir::LogicalResult AddPartsOp::verify() { return report(*this, findSumFault(*this)); }

mlir::LogicalResult AccumulateOp::verify() { return report(*this, findSumFault(*this)); }

mlir::LogicalResult MicrobatchOp::verify() {
  const bool isIndex = dtypeOf(*this) == DType::I64 && rankOf(*this) == 0;
  if (!isIndex || static_cast<int64_t>(getCount()) < 1) {
    return report(*this, "must be an i64 scalar with a positive count");
  }
  mlir::Block& body = *getOperation()->getBlock();
  auto ends = body.getOps<EndMicrobatchesOp>();
  const bool isOneLoop = llvm::hasSingleElement(body.getOps<MicrobatchOp>()) &&
                         llvm::hasSingleElement(ends) &&
                         getOperation()->isBeforeInBlock(*ends.begin());
  return report(*this,
                isOneLoop ? "" : "must start the only loop, which one end_microbatches ends");
}

mlir::LogicalResult AssignOp::verify() {
  if (getTargets().empty()) return report(*this, "has no target");
  for (auto [target, value] : llvm::zip(getTargets(), getValues())) {
    const std::string fault =
        firstFault({target.getDefiningOp<ParameterOp>() ? "" : "can only change a parameter",
                    dtypeOf(target) == dtypeOf(value) ? "" : "mixes types",
                    findMismatch(target, value), findMismatch(target, getTargets().front())});
    if (!fault.empty()) return report(*this, fault);
  }
  return mlir::success();
}

}  // namespace partita::ir

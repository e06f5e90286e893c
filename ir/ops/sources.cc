// Inputs, parameters, constants and outputs.

#include "ir/dialect/narrow_parameters.h"
#include "ir/dialect/stacked_parameters.h"
#include "ir/ops/support.h"

namespace partita::ir {
namespace {

std::string findSourceFault(mlir::Value value) {
  return firstFault({findValueFault(value), layoutOf(value).partial.empty() ? "" : "is partial"});
}

std::string findDeclarationFault(mlir::Value value, llvm::ArrayRef<int64_t> declared) {
  if (std::string fault = findSourceFault(value); !fault.empty()) return fault;
  int64_t rest = elementCount(shapeOf(value));
  for (int64_t size : declared) rest = size > 0 && rest % size == 0 ? rest / size : 0;
  if (rest == 1) return "";
  return concat("has the shape ", toString(declared.vec()), " but holds ",
                toString(shapeOf(value)));
}

}  // namespace

mlir::LogicalResult InputOp::verify() {
  return report(*this, findDeclarationFault(getResult(), getShape()));
}

mlir::LogicalResult OutputOp::verify() {
  return report(*this, findDeclarationFault(getValue(), getShape()));
}

mlir::LogicalResult ParameterOp::verify() {
  if (static_cast<int64_t>(getOffset()) < 0) return report(*this, "has a negative offset");
  const std::string fault =
      firstFault({findDeclarationFault(getResult(), getShape()), findStackFault(*this)});
  return report(*this, fault.empty() ? findNarrowFault(*this) : fault);
}

mlir::LogicalResult ConstantOp::verify() {
  const mlir::Type expected = tensorType(getContext(), dtypeOf(*this), shapeOf(*this));
  if (!llvm::isa<mlir::DenseElementsAttr>(getValue()) || getValue().getType() != expected) {
    return emitOpError("needs dense values of type ") << expected;
  }
  return report(*this, findSourceFault(*this));
}

mlir::LogicalResult IotaOp::verify() {
  if (dtypeOf(*this) != DType::I64) return report(*this, "must be i64");
  return report(*this, findSourceFault(*this));
}

}  // namespace partita::ir

#include "ir/dialect/fp8.h"

#include "base/support/error.h"
#include "ir/dialect/annotations.h"

namespace partita::ir {

std::optional<Fp8Roles> fp8RolesOf(mlir::Operation* op) {
  const mlir::Attribute attribute = op->getDiscardableAttr(kFp8Attr);
  if (!attribute) return std::nullopt;
  const auto text = llvm::dyn_cast<mlir::StringAttr>(attribute);
  const llvm::StringRef letters = text ? text.getValue() : "";
  if (!llvm::isa<DotOp, GroupedDotOp>(op) ||
      !llvm::is_contained({"aw", "wa", "gw", "ga"}, letters)) {
    refuse(nameOf(op), ": ", kFp8Attr.str(), R"( must be "aw", "wa", "gw" or "ga", on a product)");
  }
  return Fp8Roles{static_cast<Fp8Role>(letters[0]), static_cast<Fp8Role>(letters[1])};
}

void setFp8Roles(mlir::Operation* op, const Fp8Roles& roles) {
  const std::string letters{static_cast<char>(roles[0]), static_cast<char>(roles[1])};
  op->setDiscardableAttr(kFp8Attr, mlir::StringAttr::get(op->getContext(), letters));
}

void inheritFp8(mlir::Value gradient, mlir::Operation* product, size_t other) {
  if (const std::optional<Fp8Roles> roles = fp8RolesOf(product))
    setFp8Roles(gradient.getDefiningOp(), {Fp8Role::Gradient, (*roles)[other]});
}

}  // namespace partita::ir

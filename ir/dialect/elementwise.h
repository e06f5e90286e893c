#pragma once

#include "ir/dialect/dialect.h"

namespace partita::ir {

inline bool appliesOneOf(mlir::Operation* op, std::initializer_list<Function> functions) {
  auto map = llvm::dyn_cast<ElementwiseOp>(op);
  return map && llvm::is_contained(functions, map.getFunction());
}

}  // namespace partita::ir

#pragma once

// What every op's file uses.

#include <cmath>

#include "base/support/error.h"
#include "ir/builder/gradient_builder.h"
#include "ir/builder/real.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "ir/dialect/verifier.h"

namespace partita::ir {

// An operand may have factors of size 1 that the result lacks. Splitting one would leave some ranks
// a result to make and nothing to make it from.
inline FactorRule withDroppedFactorsWhole(FactorRule rule) {
  return rule.mark(without(rule.operandFactors(), rule.result), FactorKind::Whole);
}

inline std::string expectIndices(mlir::Value indices) {
  const DType type = dtypeOf(indices);
  if (type == DType::I32 || type == DType::I64) return "";
  return concat("the indices are ", nameOf(type), ", not integers");
}

inline int64_t checkedIndex(mlir::Operation* op, int64_t given, int64_t size, bool wraps) {
  const int64_t index = given < 0 && wraps ? given + size : given;
  if (index < 0 || index >= size) {
    refuse(nameOf(op), ": the index ", given, " is outside a table of ", size, " entries");
  }
  return index;
}

}  // namespace partita::ir

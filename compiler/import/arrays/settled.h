#pragma once

#include "compiler/import/arrays/known_values.h"

namespace partita::arrays {

// An op's result as a model sees it. Narrow integers wrap around, and single numbers that shapes
// give, such as scales, are worked out.
inline Array settled(KnownValues& known, Array array,
                     const std::vector<std::optional<Array>>& operands) {
  const auto isSame = [&](const std::optional<Array>& operand) {
    return operand && operand->value == array.value && operand->type == array.type;
  };
  if (array.isEmpty() || llvm::any_of(operands, isSame)) return array;
  array = wrapped(array);
  if (array.size() > 1 || array.value.getDefiningOp<ir::ConstantOp>()) return array;
  const ir::Tensor* value = known.find(array.value, KnownValues::kCheap);
  return value != nullptr ? Array::of(*array.builder, array.type, *value) : array;
}

}  // namespace partita::arrays

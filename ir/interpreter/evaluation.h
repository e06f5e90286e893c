#pragma once

#include <vector>

#include "ir/dialect/factor_rule.h"
#include "ir/interpreter/tensor.h"

namespace partita::ir {

// One device's share of an op: its slices of the operands, and the range of each factor.
struct Evaluation {
  FactorRule rule;
  std::vector<const Tensor*> operands;
  Box ranges;
  DType resultType = DType::F32;
  size_t resultIndex = 0;  // The one that is asked for, whose factors are `rule.result`.

  const Tensor& operand(size_t index) const { return *operands[index]; }
  Tensor zeroResult() const;

  // For each point of `walked`, in row-major order: its offset in an operand or in the result.
  // Factors that the tensor lacks add nothing.
  std::vector<int64_t> inOperand(size_t index, const Factors& walked) const;
  std::vector<int64_t> inResult(const Factors& walked) const;
  // Likewise, its index among all devices' points.
  std::vector<int64_t> positions(const Factors& walked) const;
};

}  // namespace partita::ir

#pragma once

#include "ir/ops/attention_factors.h"

namespace partita::ir {

// The gradient's operands start with the same.
constexpr size_t kQuery = AttentionOp::kQuery, kKey = AttentionOp::kKey,
                 kValue = AttentionOp::kValue, kMask = AttentionOp::kMask,
                 kSinks = AttentionOp::kSinks;

// One device's share of an attention op or of its gradient, a query at a time.
class AttentionRows {
 public:
  AttentionRows(mlir::Operation* op, const Evaluation& on);

  size_t count() const { return row_[kQuery].size(); }
  // Softmax's over the keys alone; zeros if all are masked.
  std::vector<double> weights(size_t row) const;
  double logSumExp(size_t row) const;
  // What a weight is then multiplied by.
  double dropoutFactor(size_t row, size_t key) const;
  // Scaled and capped, but not masked.
  double bareScore(size_t row, size_t key) const;
  // Where a row starts in an operand, and where a key adds to that.
  int64_t at(size_t operand, size_t row) const { return row_[operand][row]; }
  int64_t at(size_t operand, size_t row, size_t key) const {
    return row_[operand][row] + key_[operand][key];
  }

  const AttentionFactors factors;
  const Factors rows;

 private:
  double score(size_t row, int64_t key) const;
  int64_t integerAt(size_t operand, size_t row, size_t key) const {
    return on_.operand(operand).values[at(operand, row, key)].integer;
  }

  const Evaluation& on_;
  AttentionTraits traits_;
  std::vector<std::vector<int64_t>> row_, key_;
  std::vector<int64_t> queryWidth_, keyWidth_, positions_;
};

}  // namespace partita::ir

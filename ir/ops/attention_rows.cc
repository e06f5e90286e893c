#include "ir/ops/attention_rows.h"

#include <cmath>

#include "ir/ops/row_dropout.h"

namespace partita::ir {

AttentionRows::AttentionRows(mlir::Operation* op, const Evaluation& on)
    : factors(factorsOf(op)),
      rows(factors.rows()),
      on_(on),
      traits_(traitsOf(op)),
      queryWidth_(on.inOperand(kQuery, factors.keyWidth)),
      keyWidth_(on.inOperand(kKey, factors.keyWidth)),
      positions_(on.positions(factors.queries)) {
  for (size_t operand = 0; operand < on.operands.size(); ++operand) {
    row_.push_back(on.inOperand(operand, rows));
    key_.push_back(on.inOperand(operand, factors.keys));
  }
}

double AttentionRows::bareScore(size_t row, size_t key) const {
  double sum = 0;
  for (size_t d = 0; d < keyWidth_.size(); ++d) {
    sum += on_.operand(kQuery).real(at(kQuery, row) + queryWidth_[d]) *
           on_.operand(kKey).real(at(kKey, row, key) + keyWidth_[d]);
  }
  return softCapped(sum * traits_.scale, traits_.softCap);
}

double AttentionRows::score(size_t row, int64_t key) const {
  const int64_t i = positions_[row % positions_.size()];
  if (traits_.isCausal && (key > i || (traits_.window > 0 && key <= i - traits_.window))) {
    return -HUGE_VAL;
  }
  if (traits_.queryDocuments && traits_.keyDocuments &&
      integerAt(*traits_.queryDocuments, row, key) != integerAt(*traits_.keyDocuments, row, key)) {
    return -HUGE_VAL;
  }
  const double sum = bareScore(row, key);
  if (!traits_.hasMask) return sum;
  const double mask = on_.operand(kMask).real(at(kMask, row, key));
  // In f32, where a huge mask swallows the score.
  if (isFloat(on_.operand(kMask).type)) return realAs(DType::F32, sum + mask).real;
  return mask != 0 ? sum : -HUGE_VAL;
}

double AttentionRows::dropoutFactor(size_t row, size_t key) const {
  if (!traits_.seeds) return 1;
  return ir::dropoutFactor(integerAt(*traits_.seeds, row, key), static_cast<int64_t>(key),
                           traits_.dropout);
}

double AttentionRows::logSumExp(size_t row) const {
  // The heaviest key's weight is exp(its score - the answer).
  const std::vector<double> all = weights(row);
  const auto heaviest = std::ranges::max_element(all);
  return *heaviest == 0 ? -HUGE_VAL : score(row, heaviest - all.begin()) - std::log(*heaviest);
}

std::vector<double> AttentionRows::weights(size_t row) const {
  std::vector<double> scores(key_[kKey].size());
  for (size_t key = 0; key < scores.size(); ++key) scores[key] = score(row, key);
  if (llvm::all_of(scores, [](double each) { return each == -HUGE_VAL; })) {
    return std::vector<double>(scores.size());
  }
  const double largest = *std::ranges::max_element(scores);
  double sum = 0;
  for (double& each : scores) sum += each = std::exp(each - largest);
  for (double& each : scores) each /= sum;
  return scores;
}

}  // namespace partita::ir

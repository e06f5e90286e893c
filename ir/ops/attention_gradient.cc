// With p attention's weights and g its result's gradient, the scores' gradient is
//   s[i, j] = scale * p[i, j] * (g[i, :] . value[j, :] - g[i, :] . out[i, :]),
// and the three gradients are s . key, s^T . query and p^T . g.

#include "ir/ops/attention_rows.h"
#include "ir/ops/support.h"

namespace partita::ir {

FactorRule AttentionGradientOp::factorRule() {
  FactorRule rule = plainRule(*this);
  const AttentionFactors factors = factorsOf(*this);
  const Factors rows = joined(joined(factors.shared, factors.groups), factors.queries);
  rule.mark(without(firstFactors(rule.sizes.size()), rows), FactorKind::Whole);
  return rule.mark(without(rows, rule.result), FactorKind::Reduced);
}

std::string AttentionGradientOp::findFault(const FactorRule& rule) {
  if (std::string fault = expectOperands(*this, 5, 6); !fault.empty()) return fault;
  if (getOf() > kValue) return "must be of operand 0, 1 or 2";
  const Factors expected = gradientFactors(factorsOf(*this), getOf());
  const size_t last = rule.operands.size() - 1;
  return firstFault(
      {expectFloats(*this, getInputs().take_front(3)),
       expectFloats(*this, getInputs().take_back(2)),
       sorted(rule.result) == sorted(expected) ? ""
                                               : "must have the factors " + toLetters(expected),
       rule.operands[last] == rule.operands[last - 1] ? "" : "the last two operands differ"});
}

Tensor AttentionGradientOp::evaluate(const Evaluation& on) {
  const AttentionRows rows(*this, on);
  const AttentionFactors& factors = rows.factors;
  const size_t upstream = on.operands.size() - 1;
  const size_t of = getOf();
  // Each gradient adds up multiples of rows of one operand.
  const size_t source = of == kQuery ? kKey : of == kKey ? kQuery : upstream;
  const Factors& width = of == kValue ? factors.valueWidth : factors.keyWidth;
  const auto from = on.inOperand(source, width);
  const auto to = on.inResult(width);
  const auto targetRow = on.inResult(rows.rows);
  const auto targetKey = on.inResult(factors.keys);
  const auto inValue = on.inOperand(kValue, factors.valueWidth);
  const auto inOut = on.inOperand(upstream, factors.valueWidth);

  const Tensor zeros = on.zeroResult();
  std::vector<double> sums(zeros.size());
  for (size_t r = 0; r < rows.count(); ++r) {
    for (auto [j, weight] : llvm::enumerate(rows.weights(r))) {
      if (weight == 0) continue;
      double slope = 0;
      for (size_t e = 0; e < inOut.size(); ++e) {
        const int64_t at = rows.at(upstream, r) + inOut[e];
        slope += on.operand(upstream).real(at) *
                 (on.operand(kValue).real(rows.at(kValue, r, j) + inValue[e]) -
                  on.operand(upstream - 1).real(at));
      }
      const double multiple = weight * (of == kValue ? 1 : getScale().convertToDouble() * slope);
      for (size_t d = 0; d < to.size(); ++d) {
        sums[targetRow[r] + targetKey[j] + to[d]] +=
            multiple * on.operand(source).real(rows.at(source, r, j) + from[d]);
      }
    }
  }
  return Tensor::ofReals(zeros.type, zeros.shape, sums);
}

void AttentionGradientOp::gradient(GradientBuilder& /*builder*/) {
  refuse(nameOf(*this), ": attention has no second derivative");
}

}  // namespace partita::ir

// With p attention's weights and g its result's gradient, the scores' gradient is
//   s[i, j] = scale * p[i, j] * (g[i, :] . value[j, :] - g[i, :] . out[i, :]),
// and the three gradients are s . key, s^T . query and p^T . g. A soft cap multiplies s by
// 1 - (capped score / cap)^2. Dropout's factor multiplies g . value, and p in the last product.

#include "ir/ops/attention_rows.h"
#include "ir/ops/support.h"

namespace partita::ir {

FactorRule AttentionGradientOp::factorRule() {
  FactorRule rule = plainRule(*this);
  const AttentionFactors factors = factorsOf(*this);
  rule.ring = ringRuleOf(rule, factors);
  rule.mark(without(firstFactors(rule.sizes.size()), factors.rows()), FactorKind::Whole);
  return rule.mark(without(factors.rows(), factors.shared), FactorKind::Reduced);
}

std::string AttentionGradientOp::findFault(const FactorRule& rule) {
  const size_t integers = countIntegerOperands(*this);
  if (std::string fault = expectOperands(*this, 6 + integers, 7 + integers); !fault.empty()) {
    return fault;
  }
  const AttentionFactors factors = factorsOf(*this);
  for (const size_t of : {kQuery, kKey, kValue}) {
    const Factors expected = gradientFactors(factors, of);
    if (!isFloat(dtypeOf(getResult(of))) || sorted(rule.resultFactors(of)) != sorted(expected)) {
      return concat("result ", of, " must be floats with the factors ", toLetters(expected));
    }
  }
  if (dtypeOf(getOperand(logSumExpIndex())) != DType::F32 ||
      sorted(rule.operands[logSumExpIndex()]) != sorted(factors.rows())) {
    return "the log-sum-exp must be f32, with the factors " + toLetters(factors.rows());
  }
  const bool isAlike = rule.operands[outIndex()] == rule.operands[upstreamIndex()];
  return firstFault({expectFloats(*this, getInputs().take_front(kMask)), findSoftCapFault(*this),
                     findIntegerOperandFault(*this, rule),
                     expectFloats(*this, getInputs().drop_front(outIndex())),
                     isAlike ? "" : "attention's result and its gradient differ in factors"});
}

// The weights are worked out afresh. Kernels take the log-sum-exp to save that work.
Tensor AttentionGradientOp::evaluate(const Evaluation& on) {
  const AttentionRows rows(*this, on);
  const AttentionFactors& factors = rows.factors;
  const size_t upstream = upstreamIndex();
  const size_t of = on.resultIndex;
  // Each gradient adds up multiples of rows of one operand.
  const size_t source = of == kQuery ? kKey : of == kKey ? kQuery : upstream;
  const Factors& width = of == kValue ? factors.valueWidth : factors.keyWidth;
  const auto from = on.inOperand(source, width);
  const auto to = on.inResult(width);
  const auto targetRow = on.inResult(rows.rows);
  const auto targetKey = on.inResult(factors.keys);
  const auto inValue = on.inOperand(kValue, factors.valueWidth);
  const auto inOut = on.inOperand(upstream, factors.valueWidth);

  const double cap = softCapOf(*this);
  const Tensor zeros = on.zeroResult();
  std::vector<double> sums(zeros.size());
  for (size_t r = 0; r < rows.count(); ++r) {
    for (auto [j, weight] : llvm::enumerate(rows.weights(r))) {
      if (weight == 0) continue;
      const double kept = rows.dropoutFactor(r, j);
      double slope = 0;
      for (size_t e = 0; e < inOut.size(); ++e) {
        const int64_t at = rows.at(upstream, r) + inOut[e];
        slope += on.operand(upstream).real(at) *
                 (kept * on.operand(kValue).real(rows.at(kValue, r, j) + inValue[e]) -
                  on.operand(outIndex()).real(at));
      }
      if (cap != 0) slope *= 1 - std::pow(rows.bareScore(r, j) / cap, 2);
      const double multiple = weight * (of == kValue ? kept : getScale().convertToDouble() * slope);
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

// out[b..., i..., j...] = sum over k... of lhs[b..., i..., k...] * rhs[b..., k..., j...]

#include "ir/dialect/fp8.h"
#include "ir/ops/support.h"

namespace partita::ir {

FactorRule DotOp::factorRule() {
  FactorRule rule = plainRule(*this);
  rule.products = {rule.operandFactors()};
  return rule.mark(without(rule.operandFactors(), rule.result), FactorKind::Reduced);
}

std::string DotOp::findFault(const FactorRule& rule) {
  if (std::string fault = expectOperands(*this, 2, 2); !fault.empty()) return fault;
  if (dtypeOf(*this) == DType::Bool) return "does not take bool";
  const Factors summed = without(rule.operandFactors(), rule.result);
  return firstFault({expectOneType(*this, getInputs()),
                     expectNone(rule, rule.onlyInResult(), "in no operand"),
                     expectNone(rule, without(summed, common(rule.operands[0], rule.operands[1])),
                                "summed, but in one operand only")});
}

Tensor DotOp::evaluate(const Evaluation& on) {
  Tensor out = on.zeroResult();
  const Factors summed = on.rule.ofKind(FactorKind::Reduced);
  const auto lhsRows = on.inOperand(0, on.rule.result);
  const auto rhsRows = on.inOperand(1, on.rule.result);
  const auto lhsSteps = on.inOperand(0, summed);
  const auto rhsSteps = on.inOperand(1, summed);
  for (int64_t i = 0; i < out.size(); ++i) {
    Scalar sum = identityOf(Reduction::Sum, out.type);
    for (size_t k = 0; k < lhsSteps.size(); ++k) {
      const Scalar a = on.operand(0).values[lhsRows[i] + lhsSteps[k]];
      const Scalar b = on.operand(1).values[rhsRows[i] + rhsSteps[k]];
      sum = isFloat(out.type) ? Scalar{.real = sum.real + a.real * b.real}
                              : combine(Reduction::Sum, out.type, sum,
                                        combine(Reduction::Product, out.type, a, b));
    }
    out.set(i, sum);
  }
  return out;
}

void DotOp::gradient(GradientBuilder& builder) {
  const Term upstream = builder.upstreamOfProduct();
  for (const size_t operand : {0, 1}) {
    if (!builder.wants(operand)) continue;
    const Term other = builder.operand(1 - operand);
    const Term product = builder.create<DotOp>({upstream, other}, builder.specFor(operand));
    inheritFp8(product.value, *this, 1 - operand);
    builder.give(operand, product);
  }
}

}  // namespace partita::ir

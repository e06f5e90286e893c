// out[i...] = the k at which x[i..., k] is largest. NaN beats every number.

#include "ir/ops/support.h"

namespace partita::ir {

FactorRule ArgMaxOp::factorRule() {
  FactorRule rule = plainRule(*this);
  rule.statistics = 2;
  return rule.mark(rule.onlyInOperand(0), FactorKind::Normalized);
}

std::string ArgMaxOp::findFault(const FactorRule& rule) {
  return firstFault({expectOperands(*this, 1, 1),
                     dtypeOf(*this) == DType::I64 ? "" : "the result must be i64",
                     expectNone(rule, rule.onlyInResult(), "in no operand")});
}

Tensor ArgMaxOp::evaluate(const Evaluation& on) {
  Tensor out = on.zeroResult();
  const Tensor& x = on.operand(0);
  const auto beats = [&](int64_t a, int64_t b) {
    if (std::isnan(x.real(a)) || std::isnan(x.real(b))) return !std::isnan(x.real(b));
    if (getSmallest()) std::swap(a, b);
    return isFloat(x.type) ? x.real(a) > x.real(b) : x.integer(a) > x.integer(b);
  };
  const auto rows = on.inOperand(0, on.rule.result);
  const auto steps = on.inOperand(0, on.rule.onlyInOperand(0));
  for (int64_t i = 0; i < out.size(); ++i) {
    size_t best = 0;
    for (size_t k = 1; k < steps.size(); ++k) {
      const int64_t next = rows[i] + steps[k];
      const int64_t holder = rows[i] + steps[best];
      if (getLast() ? !beats(holder, next) : beats(next, holder)) best = k;
    }
    out.setInteger(i, best);
  }
  return out;
}

Term ArgMaxOp::decompose(TermBuilder& builder) {
  const FactorRule rule = plainRule(*this);
  const Factors axes = rule.onlyInOperand(0);
  const Term x = termsOf(*this).front();
  const Term best = builder.reduce(getSmallest() ? Combiner::Min : Combiner::Max, x, axes);
  Term isBest = builder.apply(Function::Equal, {x, best});
  if (isFloat(dtypeOf(x.value))) {
    isBest = builder.apply(Function::Or, {isBest, builder.apply(Function::IsNan, {x})});
  }
  const Term never = builder.integer(getLast() ? -1 : rule.sizeOf(axes));
  const Term candidates =
      builder.apply(Function::Select, {isBest, builder.positions(axes, rule.sizes), never});
  return builder.reduce(getLast() ? Combiner::Max : Combiner::Min, candidates, axes);
}

// Its result is an integer.
void ArgMaxOp::gradient(GradientBuilder& /*builder*/) {}

}  // namespace partita::ir

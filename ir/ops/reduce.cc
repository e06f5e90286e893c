// out[i...] = combiner over k... of x[i..., k...]

#include "ir/dialect/functions.h"
#include "ir/ops/support.h"

namespace partita::ir {

FactorRule ReduceOp::factorRule() {
  FactorRule rule = plainRule(*this);
  rule.reduction = static_cast<Reduction>(getCombiner());
  return rule.mark(rule.onlyInOperand(0), FactorKind::Reduced);
}

std::string ReduceOp::findFault(const FactorRule& rule) {
  const bool isOrder = getCombiner() == Combiner::Max || getCombiner() == Combiner::Min;
  if (dtypeOf(*this) == DType::Bool && !isOrder) return "takes only the max and min of bool";
  return firstFault({expectOperands(*this, 1, 1), expectOneType(*this, getInputs()),
                     expectNone(rule, rule.onlyInResult(), "in no operand")});
}

Tensor ReduceOp::evaluate(const Evaluation& on) {
  Tensor out = on.zeroResult();
  const auto rows = on.inOperand(0, on.rule.result);
  const auto steps = on.inOperand(0, on.rule.onlyInOperand(0));
  for (int64_t i = 0; i < out.size(); ++i) {
    Scalar total = identityOf(on.rule.reduction, out.type);
    for (int64_t step : steps) {
      total = combine(on.rule.reduction, out.type, total, on.operand(0).values[rows[i] + step]);
    }
    out.set(i, total);
  }
  return out;
}

void ReduceOp::gradient(GradientBuilder& builder) {
  if (getCombiner() == Combiner::Sum) {
    builder.give(0, builder.upstream());
    return;
  }
  const Factors over = builder.rule().onlyInOperand(0);
  const Real g(builder, builder.upstream());
  const Real x(builder, builder.operand(0));
  const auto countOf = [&](const Term& flags) { return Real(builder, flags).sum(over); };
  if (getCombiner() != Combiner::Product) {
    // The result itself may have been rounded.
    const Term isBest = x.equals({builder, builder.reduce(getCombiner(), x, over)});
    if (!getOperation()->hasAttr(kUnsharedTiesAttr)) {
      builder.give(0, (g / countOf(isBest)).where(isBest));
      return;
    }
    const Term place = builder.positions(over, builder.rule().sizes);
    const Term ofBest =
        builder.apply(Function::Select, {isBest, place, builder.integer(INT64_MAX)});
    const Term first = builder.reduce(Combiner::Min, ofBest, over);
    builder.give(0, g.where(builder.apply(Function::Equal, {place, first})));
    return;
  }
  // The product of the others, without dividing by 0.
  const Term isZero = x.equals(x.constant(0));
  const Real nonzero = x.constant(1).where(isZero, x);
  const Real product(builder, builder.reduce(Combiner::Product, nonzero, over));
  builder.give(0, (g * (product / nonzero)).where(countOf(isZero).equals({builder, isZero})));
}

}  // namespace partita::ir

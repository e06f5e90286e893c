// out[i..., j] = exp(x[i..., j]) / sum over k of exp(x[i..., k]), or its logarithm

#include "ir/ops/support.h"

namespace partita::ir {

FactorRule SoftmaxOp::factorRule() {
  FactorRule rule = plainRule(*this);
  rule.statistics = 2;
  return withDroppedFactorsWhole(rule.mark(axesOf(*this), FactorKind::Normalized));
}

std::string SoftmaxOp::findFault(const FactorRule& rule) {
  return firstFault(
      {expectOperands(*this, 1, 1), expectFloats(*this, getInputs()), expectShapeKept(rule)});
}

Tensor SoftmaxOp::evaluate(const Evaluation& on) {
  Tensor out = on.zeroResult();
  const Tensor& x = on.operand(0);
  const Factors axes = axesOf(*this);
  const Factors rows = without(on.rule.result, axes);
  const auto from = on.inOperand(0, axes);
  const auto to = on.inResult(axes);
  for (auto [source, target] : llvm::zip(on.inOperand(0, rows), on.inResult(rows))) {
    double largest = -HUGE_VAL;
    double sum = 0;
    for (int64_t at : from) largest = std::max(largest, x.real(source + at));
    for (int64_t at : from) sum += std::exp(x.real(source + at) - largest);
    for (size_t j = 0; j < from.size(); ++j) {
      const double logarithm = x.real(source + from[j]) - largest - std::log(sum);
      out.setReal(target + to[j], getLog() ? logarithm : std::exp(logarithm));
    }
  }
  return out;
}

Term SoftmaxOp::decompose(TermBuilder& builder) {
  const Factors axes = axesOf(*this);
  const Term x = termsOf(*this).front();
  const Term shifted = builder.apply(Function::Sub, {x, builder.reduce(Combiner::Max, x, axes)});
  const Term powers = builder.apply(Function::Exp, {shifted});
  const Term sum = builder.reduce(Combiner::Sum, powers, axes);
  if (getLog()) return builder.apply(Function::Sub, {shifted, builder.apply(Function::Log, {sum})});
  const Term inverse = builder.apply(Function::Div, {builder.real(1), sum});
  return builder.apply(Function::Mul, {powers, inverse});
}

void SoftmaxOp::gradient(GradientBuilder& builder) {
  const Factors axes = axesOf(*this);
  const Real g(builder, builder.upstream());
  const Real y(builder, builder.result());
  builder.give(0,
               getLog() ? g - y.apply(Function::Exp) * g.sum(axes) : y * (g - (g * y).sum(axes)));
}

}  // namespace partita::ir

// out = y / sqrt(mean(y * y) + epsilon) * scale + bias, where y is x, less its mean if centered

#include "ir/ops/support.h"

namespace partita::ir {

FactorRule NormOp::factorRule() {
  FactorRule rule = plainRule(*this);
  rule.statistics = getCentered() ? 2 : 1;
  return withDroppedFactorsWhole(rule.mark(axesOf(*this), FactorKind::Normalized));
}

std::string NormOp::findFault(const FactorRule& rule) {
  return firstFault({expectOperands(*this, 1, 3), expectFloats(*this, getInputs()),
                     expectShapeKept(rule),
                     expectNone(rule, without(axesOf(*this), rule.operands[0]), "not in x")});
}

Tensor NormOp::evaluate(const Evaluation& on) {
  Tensor out = on.zeroResult();
  const Factors axes = axesOf(*this);
  const Factors walked = joined(without(on.rule.result, axes), axes);
  const auto valuesOf = [&](size_t operand, double absent) {
    std::vector<double> values(out.size(), absent);
    if (operand >= on.operands.size()) return values;
    llvm::transform(on.inOperand(operand, walked), values.begin(),
                    [&](int64_t at) { return on.operand(operand).real(at); });
    return values;
  };
  const std::vector<double> x = valuesOf(0, 0);
  const std::vector<double> scale = valuesOf(1, 1);
  const std::vector<double> bias = valuesOf(2, 0);
  const auto to = on.inResult(walked);
  const int64_t width = on.rule.sizeOf(axes);
  for (int64_t row = 0; row < out.size(); row += width) {
    double mean = 0;
    double variance = 0;
    for (int64_t i = row; getCentered() && i < row + width; ++i) mean += x[i] / width;
    for (int64_t i = row; i < row + width; ++i) variance += (x[i] - mean) * (x[i] - mean) / width;
    const double deviation = std::sqrt(variance + getEpsilon().convertToDouble());
    for (int64_t i = row; i < row + width; ++i) {
      out.setReal(to[i], (x[i] - mean) / deviation * scale[i] + bias[i]);
    }
  }
  return out;
}

Term NormOp::decompose(TermBuilder& builder) {
  const Factors axes = axesOf(*this);
  const std::vector<Term> operands = termsOf(*this);
  const Term share = builder.real(1.0 / static_cast<double>(plainRule(*this).sizeOf(axes)));
  const auto mean = [&](const Term& term) {
    return builder.apply(Function::Mul, {builder.reduce(Combiner::Sum, term, axes), share});
  };
  Term y = builder.cast(operands[0], DType::F32);
  if (getCentered()) y = builder.apply(Function::Sub, {y, mean(y)});
  const Term variance = builder.apply(
      Function::Add,
      {mean(builder.apply(Function::Mul, {y, y})), builder.real(getEpsilon().convertToDouble())});
  y = builder.apply(Function::Mul, {y, builder.apply(Function::Rsqrt, {variance})});
  if (operands.size() > 1) y = builder.apply(Function::Mul, {y, operands[1]});
  if (operands.size() > 2) y = builder.apply(Function::Add, {y, operands[2]});
  return y;
}

// The statistics are worked out again, which is free while a row is in registers.
void NormOp::gradient(GradientBuilder& builder) {
  builder.give(2, builder.upstream());
  if (!builder.wants(0) && !builder.wants(1)) return;
  const Factors axes = axesOf(*this);
  const double share = 1.0 / static_cast<double>(builder.rule().sizeOf(axes));
  const auto mean = [&](const Real& term) { return term.sum(axes) * share; };
  const Real x(builder, builder.operand(0));
  const Real g(builder, builder.upstream());
  const std::optional<Real> center = getCentered() ? std::optional(mean(x)) : std::nullopt;
  const auto centered = [&] { return center ? x - *center : x; };
  const Real y = centered();
  const Real inverse = (mean(y * y) + getEpsilon().convertToDouble()).apply(Function::Rsqrt);

  if (builder.wants(0)) {
    const Real scaled = getInputs().size() > 1 ? g * Real(builder, builder.operand(1)) : g;
    const Real normal = y * inverse;
    const Real along = normal * mean(scaled * normal);
    builder.give(0, ((center ? scaled - mean(scaled) : scaled) - along) * inverse);
  }
  // From x again: this sum runs across the rows, so sharing y would mean storing it.
  if (builder.wants(1)) builder.give(1, g * (centered() * inverse));
}

}  // namespace partita::ir

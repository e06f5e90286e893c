// out[i..., j] = sum over k <= j of x[i..., k]

#include "ir/ops/support.h"

namespace partita::ir {

FactorRule CumSumOp::factorRule() {
  return withDroppedFactorsWhole(plainRule(*this).mark(axesOf(*this), FactorKind::Whole));
}

std::string CumSumOp::findFault(const FactorRule& rule) {
  if (dtypeOf(*this) == DType::Bool) return "does not take bool";
  return firstFault(
      {expectOperands(*this, 1, 1), expectOneType(*this, getInputs()), expectShapeKept(rule)});
}

Tensor CumSumOp::evaluate(const Evaluation& on) {
  Tensor out = on.zeroResult();
  const Factors axes = axesOf(*this);
  const Factors rows = without(on.rule.result, axes);
  const auto from = on.inOperand(0, axes);
  const auto to = on.inResult(axes);
  for (auto [source, target] : llvm::zip(on.inOperand(0, rows), on.inResult(rows))) {
    Scalar sum = identityOf(Reduction::Sum, out.type);
    for (size_t j = 0; j < from.size(); ++j) {
      sum = combine(Reduction::Sum, out.type, sum, on.operand(0).values[source + from[j]]);
      out.set(target + to[j], sum);
    }
  }
  return out;
}

// The same sums, from the other end.
void CumSumOp::gradient(GradientBuilder& builder) {
  const Factors axes = axesOf(*this);
  const int64_t count = builder.rule().sizeOf(axes);
  const int backwards = builder.newFactor();
  const llvm::SmallVector<mlir::NamedAttribute> reversal = {builder.attribute("start", count - 1),
                                                            builder.attribute("step", int64_t{-1})};
  TermBuilder::OpSpec spec{.type = dtypeOf(*this),
                           .result = joined(without(builder.rule().result, axes), {backwards}),
                           .newSizes = {{backwards, count}},
                           .attributes = reversal};
  const Term reversed = builder.create<SliceOp>({builder.upstream()}, spec);
  const Term sums = builder.create<CumSumOp>(
      {reversed}, {.type = spec.type, .result = spec.result, .axes = Factors{backwards}});
  spec.result = builder.rule().result;
  for (int factor : axes) spec.newSizes[factor] = builder.rule().sizes[factor];
  builder.give(0, builder.create<SliceOp>({sums}, spec));
}

}  // namespace partita::ir

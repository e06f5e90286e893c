// out[i...] = table[i..., indices[i...]]
// A device that holds part of the table gives 0 for the other parts, so the result is a sum.

#include "ir/ops/support.h"

namespace partita::ir {

FactorRule GatherOp::factorRule() {
  FactorRule rule = plainRule(*this);
  if (dtypeOf(*this) == DType::Bool) rule.reduction = Reduction::Max;
  rule.mark(rule.onlyInOperand(0), FactorKind::Reduced);
  return rule.mark(rule.onlyInOperand(1), FactorKind::Whole);
}

std::string GatherOp::findFault(const FactorRule& rule) {
  if (std::string fault = expectOperands(*this, 2, 2); !fault.empty()) return fault;
  return firstFault({expectIndices(getInputs()[1]), expectOneType(*this, getInputs().take_front()),
                     expectNone(rule, rule.onlyInOperand(1), "not in the result"),
                     expectNone(rule, rule.onlyInResult(), "in no operand")});
}

Tensor GatherOp::evaluate(const Evaluation& on) {
  Tensor out = on.zeroResult();
  const Factors indexed = on.rule.onlyInOperand(0);
  const int64_t size = on.rule.sizeOf(indexed);
  std::vector<int64_t> held(size, -1);
  for (auto [position, offset] : llvm::zip(on.positions(indexed), on.inOperand(0, indexed))) {
    held[position] = offset;
  }
  const auto inTable = on.inOperand(0, on.rule.result);
  const auto inIndices = on.inOperand(1, on.rule.result);
  for (int64_t i = 0; i < out.size(); ++i) {
    const int64_t index = checkedIndex(*this, on.operand(1).integer(inIndices[i]), size, getWrap());
    if (held[index] >= 0) out.set(i, on.operand(0).values[inTable[i] + held[index]]);
  }
  return out;
}

void GatherOp::gradient(GradientBuilder& builder) {
  const Term indices = builder.operand(1);
  Term updates = builder.upstream();
  if (getPadding()) {
    const Term padding = builder.integer(*getPadding(), dtypeOf(indices.value));
    updates = Real(builder, updates).where(builder.apply(Function::NotEqual, {indices, padding}));
  }
  TermBuilder::OpSpec spec = builder.specFor(0);
  builder.addFlag(spec, "wrap", getWrap());
  builder.give(0, builder.create<ScatterAddOp>({updates, indices}, spec));
}

}  // namespace partita::ir

// out[i..., k] = sum of updates[i..., j...] over the j... at which indices[i..., j...] is k
// A device that holds part of the result takes only the updates that fall in it.

#include "ir/ops/support.h"

namespace partita::ir {

FactorRule ScatterAddOp::factorRule() {
  FactorRule rule = plainRule(*this);
  return rule.mark(without(rule.operandFactors(), rule.result), FactorKind::Reduced);
}

std::string ScatterAddOp::findFault(const FactorRule& rule) {
  if (std::string fault = expectOperands(*this, 2, 2); !fault.empty()) return fault;
  return firstFault(
      {expectIndices(getInputs()[1]), expectFloats(*this, getInputs().take_front()),
       expectNone(rule, without(rule.operands[1], rule.operands[0]), "not in the updates"),
       expectNone(rule, without(rule.onlyInOperand(0), rule.operands[1]),
                  "neither in the indices nor in the result")});
}

Tensor ScatterAddOp::evaluate(const Evaluation& on) {
  Tensor out = on.zeroResult();
  const Factors indexed = on.rule.onlyInResult();
  const int64_t size = on.rule.sizeOf(indexed);
  std::vector<int64_t> held(size, -1);
  for (auto [position, offset] : llvm::zip(on.positions(indexed), on.inResult(indexed))) {
    held[position] = offset;
  }
  std::vector<double> sums(out.size());
  const Factors walked = on.rule.operandFactors();
  for (auto [from, at, to] :
       llvm::zip(on.inOperand(0, walked), on.inOperand(1, walked), on.inResult(walked))) {
    const int64_t index = checkedIndex(*this, on.operand(1).integer(at), size, getWrap());
    if (held[index] >= 0) sums[to + held[index]] += on.operand(0).real(from);
  }
  return Tensor::ofReals(out.type, out.shape, sums);
}

void ScatterAddOp::gradient(GradientBuilder& builder) {
  TermBuilder::OpSpec spec = builder.specFor(0);
  builder.addFlag(spec, "wrap", getWrap());
  builder.give(0, builder.create<GatherOp>({builder.upstream(), builder.operand(1)}, spec));
}

}  // namespace partita::ir

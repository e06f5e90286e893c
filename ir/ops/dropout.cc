// out = x, until passes/autodiff gives the op its random numbers

#include "ir/ops/row_dropout.h"
#include "ir/ops/support.h"

namespace partita::ir {

FactorRule DropoutOp::factorRule() { return withDroppedFactorsWhole(plainRule(*this)); }

std::string DropoutOp::findFault(const FactorRule& rule) {
  return firstFault({findRateFault(getRate().convertToDouble()),

                     expectOperands(*this, 1, 1), expectFloats(*this, getInputs()),
                     expectShapeKept(rule)});
}

Tensor DropoutOp::evaluate(const Evaluation& on) {
  Tensor out = on.zeroResult();
  for (auto [to, from] : llvm::enumerate(on.inOperand(0, on.rule.result))) {
    out.set(to, on.operand(0).values[from]);
  }
  return out;
}

Term DropoutOp::decompose(TermBuilder& builder) {
  return builder.apply(Function::Copy, termsOf(*this));
}

// The same stream draws the same mask again, so none is saved.
void DropoutOp::gradient(GradientBuilder& builder) {
  TermBuilder::OpSpec spec{
      .type = dtypeOf(*this),
      .result = builder.rule().result,
      .attributes = {builder.attribute("rate", getRate().convertToDouble()),
                     builder.attribute("stream", static_cast<int64_t>(getStream()))}};
  builder.addFlag(spec, "jitter", getJitter());
  builder.give(0, builder.create<DropoutOp>({builder.upstream()}, spec));
}

}  // namespace partita::ir

// The sum of input[b, g, c, i] * weight[g, f, c, t] * output[b, g, f, o], over the taps (i, o, t),
// is linear in each tensor. The op gives its gradient by one of them.

#include "ir/ops/window_taps.h"

namespace partita::ir {

FactorRule ConvolutionOp::factorRule() {
  FactorRule rule = plainRule(*this);
  const ConvolutionFactors of(rule, getGives());
  const Factors all = joined(rule.operandFactors(), rule.result);
  rule.products = {without(all, of.inputs)};
  return rule.mark(without(all, rule.result), FactorKind::Reduced)
      .mark(joined(joined(of.inputs, of.outputs), of.taps), FactorKind::Whole);
}

std::string ConvolutionOp::findFault(const FactorRule& rule) {
  if (std::string fault = firstFault({expectOperands(*this, 2, 2), findWindowsFault(*this)});
      !fault.empty()) {
    return fault;
  }
  const ConvolutionFactors of(rule, getGives());
  const Windows windows = windowsOf(*this);
  for (const WindowAxis& axis : windows.axes) {
    if (axis.pad < 0 || axis.padAfter() <= -axis.stride) {
      return "its windows skip the start of the input, or a whole stride at its end";
    }
  }
  return firstFault({expectFloats(*this, getInputs()),
                     expectSpace(rule, of.inputs, windows.inputs(), "input_size"),
                     expectSpace(rule, of.outputs, windows.outputs(), "output_size"),
                     expectSpace(rule, of.taps, windows.taps(), "kernel")});
}

Tensor ConvolutionOp::evaluate(const Evaluation& on) {
  const ConvolutionFactors of(on.rule, getGives());
  const Factors spaces = joined(joined(of.inputs, of.outputs), of.taps);
  // A tensor has one of the spaces, and its offsets along the other two are 0.
  const auto atTaps = [&, taps = tapsOf(windowsOf(*this))](const auto& offsetsAlong) {
    const auto inputs = offsetsAlong(of.inputs), outputs = offsetsAlong(of.outputs);
    const auto kernel = offsetsAlong(of.taps);
    std::vector<int64_t> offsets;
    offsets.reserve(taps.size());
    for (const Tap& at : taps)
      offsets.push_back(inputs[at.input] + outputs[at.output] + kernel[at.tap]);
    return offsets;
  };
  const auto lhsTaps = atTaps([&](const Factors& space) { return on.inOperand(0, space); });
  const auto rhsTaps = atTaps([&](const Factors& space) { return on.inOperand(1, space); });
  const auto outTaps = atTaps([&](const Factors& space) { return on.inResult(space); });

  const Tensor zeros = on.zeroResult();
  std::vector<double> sums(zeros.size());
  const Factors walked = without(joined(on.rule.operandFactors(), on.rule.result), spaces);
  for (auto [lhs, rhs, out] :
       llvm::zip(on.inOperand(0, walked), on.inOperand(1, walked), on.inResult(walked))) {
    for (size_t at = 0; at < outTaps.size(); ++at) {
      sums[out + outTaps[at]] += on.operand(0).values[lhs + lhsTaps[at]].real *
                                 on.operand(1).values[rhs + rhsTaps[at]].real;
    }
  }
  return Tensor::ofReals(zeros.type, zeros.shape, sums);
}

void ConvolutionOp::gradient(GradientBuilder& builder) {
  using enum Convolved;
  const auto operandsOf = [](Convolved gives) {
    return std::array{gives == Input ? Output : Input, gives == Weight ? Output : Weight};
  };
  const std::array own = operandsOf(getGives());
  const Term upstream = builder.upstreamOfProduct();
  for (const size_t operand : {0, 1}) {
    if (!builder.wants(operand)) continue;
    std::vector<Term> operands{upstream, builder.operand(1 - operand)};
    if (operandsOf(own[operand])[0] != getGives()) std::swap(operands[0], operands[1]);
    TermBuilder::OpSpec spec = builder.specFor(operand);
    spec.attributes = windowAttributes(*this);
    spec.attributes.emplace_back("gives", ConvolvedAttr::get(getContext(), own[operand]));
    builder.give(operand, builder.create<ConvolutionOp>(operands, spec));
  }
}

}  // namespace partita::ir

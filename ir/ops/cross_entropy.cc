// out[i...] = log(sum over k of exp(logits[i..., k])) - logits[i..., labels[i...]], or 0 where the
// label is negative

#include "ir/ops/support.h"

namespace partita::ir {
namespace {

Term isIgnored(TermBuilder& builder, const Term& labels) {
  return builder.apply(Function::Less, {labels, builder.integer(0, dtypeOf(labels.value))});
}

// With split classes this is a sum of one number a row, so the logits are never gathered.
Real logitOfLabel(TermBuilder& builder, const Term& logits, const Term& labels,
                  const Factors& rows) {
  const Term index =
      builder.apply(Function::Max, {labels, builder.integer(0, dtypeOf(labels.value))});
  return {builder, builder.create<GatherOp>({logits, index}, {.result = rows})};
}

}  // namespace

FactorRule CrossEntropyOp::factorRule() {
  FactorRule rule = plainRule(*this);
  rule.statistics = 3;
  return rule.mark(rule.onlyInOperand(0), FactorKind::Normalized);
}

std::string CrossEntropyOp::findFault(const FactorRule& rule) {
  if (std::string fault = expectOperands(*this, 2, 2); !fault.empty()) return fault;
  return firstFault({expectIndices(getInputs()[1]), expectFloats(*this, getInputs().take_front()),
                     expectNone(rule, rule.onlyInOperand(1), "not in the result"),
                     expectNone(rule, rule.onlyInResult(), "in no operand")});
}

Tensor CrossEntropyOp::evaluate(const Evaluation& on) {
  Tensor out = on.zeroResult();
  const Tensor& logits = on.operand(0);
  const auto classes = on.inOperand(0, on.rule.onlyInOperand(0));
  const auto rows = on.inOperand(0, on.rule.result);
  for (auto [i, at] : llvm::enumerate(on.inOperand(1, on.rule.result))) {
    const int64_t label = on.operand(1).integer(at);
    if (label < 0) continue;
    double largest = -HUGE_VAL;
    double sum = 0;
    for (int64_t k : classes) largest = std::max(largest, logits.real(rows[i] + k));
    for (int64_t k : classes) sum += std::exp(logits.real(rows[i] + k) - largest);
    const int64_t k = classes[checkedIndex(*this, label, std::ssize(classes), false)];
    out.setReal(i, std::log(sum) + largest - logits.real(rows[i] + k));
  }
  return out;
}

Term CrossEntropyOp::decompose(TermBuilder& builder) {
  const FactorMap map = factorMapOf(*this);
  const std::vector<Term> operands = termsOf(*this);
  const Real logits(builder, operands[0]);
  const Real largest(builder, builder.reduce(Combiner::Max, logits, map.onlyInOperand(0)));
  const Real sum = (logits - largest).apply(Function::Exp).sum(map.onlyInOperand(0));
  const Real margin = largest - logitOfLabel(builder, operands[0], operands[1], map.result);
  return logits.constant(0).where(isIgnored(builder, operands[1]),
                                  sum.apply(Function::Log) + margin);
}

// The loss gives back the softmax's denominator, so this is one pass over the logits.
void CrossEntropyOp::gradient(GradientBuilder& builder) {
  const FactorRule& rule = builder.rule();
  const Term logits = builder.operand(0);
  const Term labels = builder.cast(builder.operand(1), DType::I64);
  const Real picked = logitOfLabel(builder, logits, labels, rule.result);
  const Real loss(builder, builder.result());
  const Real softmax = (Real(builder, logits) - picked - loss).apply(Function::Exp);
  const Term isLabel = builder.apply(
      Function::Equal, {labels, builder.positions(rule.onlyInOperand(0), rule.sizes)});
  const Real g = (softmax + -1).where(isLabel, softmax) * Real(builder, builder.upstream());
  builder.give(0, g.constant(0).where(isIgnored(builder, labels), g));
}

}  // namespace partita::ir

// Reshape, slice and concat. Each moves elements between factors that only an operand has and
// factors that only the result has, which must all be whole.

#include "ir/ops/support.h"

namespace partita::ir {
namespace {

FactorRule rearrangingRule(mlir::Operation* op) {
  FactorRule rule = withDroppedFactorsWhole(plainRule(op));
  return rule.mark(rule.onlyInResult(), FactorKind::Whole);
}

// out[..., first + i] = operand[..., start + i * step] for i below count.
void copyRun(const Evaluation& on, size_t operand, int64_t start, int64_t step, int64_t first,
             int64_t count, Tensor& out) {
  const Factors shared = without(on.rule.result, on.rule.onlyInResult());
  const auto from = on.inOperand(operand, on.rule.onlyInOperand(operand));
  const auto to = on.inResult(on.rule.onlyInResult());
  for (auto [source, target] : llvm::zip(on.inOperand(operand, shared), on.inResult(shared))) {
    for (int64_t i = 0; i < count; ++i) {
      out.set(target + to[first + i], on.operand(operand).values[source + from[start + i * step]]);
    }
  }
}

Tensor sliced(const Evaluation& on, int64_t start, int64_t step) {
  Tensor out = on.zeroResult();
  copyRun(on, 0, start, step, 0, on.rule.sizeOf(on.rule.onlyInResult()), out);
  return out;
}

std::string findCountFault(const FactorRule& rule) {
  int64_t given = 0;
  for (size_t operand = 0; operand < rule.operands.size(); ++operand) {
    given += rule.sizeOf(rule.onlyInOperand(operand));
  }
  const int64_t wanted = rule.sizeOf(rule.onlyInResult());
  return given == wanted ? "" : concat("cannot make ", wanted, " elements from ", given);
}

// The result's factors, with an operand's own in place of the result's own.
TermBuilder::OpSpec backwardSpec(GradientBuilder& builder, size_t operand) {
  const FactorRule& rule = builder.rule();
  TermBuilder::OpSpec spec = builder.specFor(operand);
  spec.result = joined(spec.result, without(rule.result, rule.onlyInResult()));
  return spec;
}

}  // namespace

FactorRule ReshapeOp::factorRule() { return rearrangingRule(*this); }

std::string ReshapeOp::findFault(const FactorRule& rule) {
  return firstFault(
      {expectOperands(*this, 1, 1), expectOneType(*this, getInputs()), findCountFault(rule)});
}

Tensor ReshapeOp::evaluate(const Evaluation& on) { return sliced(on, 0, 1); }

void ReshapeOp::gradient(GradientBuilder& builder) {
  builder.give(0, builder.create<ReshapeOp>({builder.upstream()}, backwardSpec(builder, 0)));
}

FactorRule SliceOp::factorRule() { return rearrangingRule(*this); }

std::string SliceOp::findFault(const FactorRule& rule) {
  if (std::string fault = expectOperands(*this, 1, 1); !fault.empty()) return fault;
  const int64_t size = rule.sizeOf(rule.onlyInOperand(0));
  const int64_t count = rule.sizeOf(rule.onlyInResult());
  const auto start = static_cast<int64_t>(getStart());
  const auto step = static_cast<int64_t>(getStep());
  const __int128_t last = start + __int128_t{count - 1} * step;
  if (start < 0 || start >= size || last < 0 || last >= size) {
    return concat(count, " elements from ", start, " in steps of ", step, " do not fit in ", size);
  }
  return expectOneType(*this, getInputs());
}

Tensor SliceOp::evaluate(const Evaluation& on) { return sliced(on, getStart(), getStep()); }

void SliceOp::gradient(GradientBuilder& builder) {
  const FactorRule& rule = builder.rule();
  const auto start = static_cast<int64_t>(getStart());
  const TermBuilder::OpSpec spec = backwardSpec(builder, 0);
  if (getStep() != 1) {
    const Term steps = builder.apply(
        Function::Mul,
        {builder.positions(rule.onlyInResult(), rule.sizes), builder.integer(getStep())});
    const Term indices = builder.apply(Function::Add, {steps, builder.integer(start)});
    builder.give(0, builder.create<ScatterAddOp>({builder.upstream(), indices}, spec));
    return;
  }
  std::vector<Term> pieces;
  const auto addZeros = [&](int64_t count) {
    if (count == 0) return;
    const int factor = builder.newFactor();
    pieces.push_back(builder.arrange(builder.real(0), {factor}, {{factor, count}}));
  };
  addZeros(start);
  pieces.push_back(builder.upstream());
  addZeros(rule.sizeOf(rule.onlyInOperand(0)) - start - rule.sizeOf(rule.onlyInResult()));
  builder.give(0, builder.create<ConcatOp>(pieces, spec));
}

FactorRule ConcatOp::factorRule() { return rearrangingRule(*this); }

std::string ConcatOp::findFault(const FactorRule& rule) {
  return firstFault({expectOneType(*this, getInputs()), findCountFault(rule)});
}

Tensor ConcatOp::evaluate(const Evaluation& on) {
  Tensor out = on.zeroResult();
  int64_t first = 0;
  for (size_t operand = 0; operand < on.operands.size(); ++operand) {
    const int64_t count = on.rule.sizeOf(on.rule.onlyInOperand(operand));
    copyRun(on, operand, 0, 1, first, count, out);
    first += count;
  }
  return out;
}

void ConcatOp::gradient(GradientBuilder& builder) {
  int64_t first = 0;
  for (size_t operand = 0; operand < getInputs().size(); ++operand) {
    if (builder.wants(operand)) {
      TermBuilder::OpSpec spec = backwardSpec(builder, operand);
      spec.attributes = {builder.attribute("start", first), builder.attribute("step", int64_t{1})};
      builder.give(operand, builder.create<SliceOp>({builder.upstream()}, spec));
    }
    first += builder.rule().sizeOf(builder.rule().onlyInOperand(operand));
  }
}

}  // namespace partita::ir

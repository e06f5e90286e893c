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

}  // namespace

FactorRule ReshapeOp::factorRule() { return rearrangingRule(*this); }

std::string ReshapeOp::findFault(const FactorRule& rule) {
  return firstFault(
      {expectOperands(*this, 1, 1), expectOneType(*this, getInputs()), findCountFault(rule)});
}

Tensor ReshapeOp::evaluate(const Evaluation& on) { return sliced(on, 0, 1); }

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

}  // namespace partita::ir

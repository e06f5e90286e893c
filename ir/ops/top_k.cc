// out[i..., r] = the k at which x[i..., k] has rank r, counted from the largest or the smallest.

#include <numeric>

#include "ir/ops/support.h"

namespace partita::ir {

FactorRule TopKOp::factorRule() {
  FactorRule rule = withDroppedFactorsWhole(plainRule(*this));
  return rule.mark(rule.onlyInResult(), FactorKind::Whole);
}

std::string TopKOp::findFault(const FactorRule& rule) {
  if (std::string fault = expectOperands(*this, 1, 1); !fault.empty()) return fault;
  const int64_t count = rule.sizeOf(rule.onlyInResult()), size = rule.sizeOf(rule.onlyInOperand(0));
  const DType type = dtypeOf(getScores());
  return firstFault({type == DType::Bool ? "takes no bool" : "",
                     dtypeOf(*this) == DType::I64 ? "" : "the result must be i64",
                     count <= size ? "" : concat("cannot choose ", count, " of ", size)});
}

Tensor TopKOp::evaluate(const Evaluation& on) {
  Tensor out = on.zeroResult();
  const Factors shared = without(on.rule.result, on.rule.onlyInResult());
  const auto steps = on.inOperand(0, on.rule.onlyInOperand(0));
  const auto ranks = on.inResult(on.rule.onlyInResult());
  std::vector<int64_t> order(steps.size());
  for (auto [from, to] : llvm::zip(on.inOperand(0, shared), on.inResult(shared))) {
    const Tensor& scores = on.operand(0);
    const auto isBelow = [&](int64_t first, int64_t second) {
      const int64_t a = from + steps[first], b = from + steps[second];
      if (!isFloat(scores.type)) return scores.integer(a) < scores.integer(b);
      return std::isnan(scores.real(b)) ? !std::isnan(scores.real(a))
                                        : scores.real(a) < scores.real(b);
    };
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, [&](int64_t first, int64_t second) {
      if (!isBelow(first, second) && !isBelow(second, first)) return first < second;
      return getSmallest() ? isBelow(first, second) : isBelow(second, first);
    });
    for (auto [rank, index] : llvm::zip(ranks, order)) out.setInteger(to + rank, index);
  }
  return out;
}

// Its result is an integer.
void TopKOp::gradient(GradientBuilder& /*builder*/) {}

}  // namespace partita::ir

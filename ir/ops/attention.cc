// out[b..., i, e] = sum over j of softmax_j(scale * query[b..., i, :] . key[b..., j, :]) *
//                   value[b..., j, e]

#include "ir/attention_factors.h"
#include "ir/ops/support.h"

namespace partita::ir {
namespace {

enum Operand { kQuery, kKey, kValue, kMask };

// Which keys each query may see by position, or nothing if it sees all.
std::optional<Term> visibleKeys(AttentionOp op, TermBuilder& builder) {
  if (!op.getCausal()) return std::nullopt;
  const AttentionFactors factors = factorsOf(op);
  const Shape sizes = plainRule(op).sizes;
  const Term i = builder.positions(factors.queries, sizes);
  const Term j = builder.positions(factors.keys, sizes);
  const Term isPast = builder.apply(Function::LessEqual, {j, i});
  if (op.getWindow() == 0) return isPast;
  const Term distance = builder.apply(Function::Sub, {i, j});
  const Term isNear = builder.apply(Function::Less, {distance, builder.integer(op.getWindow())});
  return builder.apply(Function::And, {isPast, isNear});
}

// Turns scores into softmax's weights, or into zeros if all are masked.
void normalize(std::vector<double>& scores) {
  if (llvm::all_of(scores, [](double score) { return score == -HUGE_VAL; })) {
    std::ranges::fill(scores, 0);
    return;
  }
  const double largest = *std::ranges::max_element(scores);
  double sum = 0;
  for (double& score : scores) sum += score = std::exp(score - largest);
  for (double& score : scores) score /= sum;
}

}  // namespace

AttentionFactors factorsOf(AttentionOp op) {
  const FactorMap map = factorMapOf(op);
  Factors scored = joined(map.operands[kQuery], map.operands[kKey]);
  if (map.operands.size() > kMask) scored = joined(scored, map.operands[kMask]);
  AttentionFactors factors;
  factors.queries = axesOf(op);
  factors.keys = map.onlyInOperand(kValue);
  factors.keyWidth = without(without(scored, map.result), factors.keys);
  const Factors rest = without(map.result, factors.queries);
  factors.valueWidth = without(rest, scored);
  factors.shared = common(common(rest, scored), joined(map.operands[kKey], map.operands[kValue]));
  factors.groups = without(common(rest, scored), factors.shared);
  return factors;
}

FactorRule AttentionOp::factorRule() {
  FactorRule rule = plainRule(*this);
  const AttentionFactors factors = factorsOf(*this);
  const Factors all = firstFactors(rule.sizes.size());
  rule.products = {without(all, factors.valueWidth), without(all, factors.keyWidth)};
  rule.productShare = getCausal() ? 0.5 : 1;
  return withDroppedFactorsWhole(rule.mark(factors.valueWidth, FactorKind::Whole));
}

std::string AttentionOp::findFault(const FactorRule& rule) {
  if (std::string fault = expectOperands(*this, 3, 4); !fault.empty()) return fault;
  const auto window = static_cast<int64_t>(getWindow());
  if (window < 0 || (window > 0 && !getCausal())) return "a window must be positive, and causal";
  const AttentionFactors factors = factorsOf(*this);
  if (rule.operands.size() > kMask) {
    const DType type = dtypeOf(getInputs()[kMask]);
    if (type != DType::Bool && !isFloat(type)) return concat("the mask is ", nameOf(type));
    if (rule.sizeOf(common(factors.keyWidth, rule.operands[kMask])) > 1) {
      return "the mask has a dimension that neither the values nor the result have";
    }
  }
  const Factors ofKeys = joined(rule.operands[kKey], rule.operands[kValue]);
  const Factors ofBoth = common(rule.operands[kQuery], rule.operands[kKey]);
  return firstFault(
      {expectFloats(*this, getInputs().take_front(3)),
       expectNone(rule, rule.onlyInResult(), "in no operand"),
       expectNone(rule, without(factors.queries, rule.result), "not in the result"),
       expectNone(rule, without(factors.queries, rule.operands[kQuery]), "not in the query"),
       expectNone(rule, common(factors.queries, ofKeys), "a query position, but in the keys"),
       expectNone(rule, common(factors.keys, rule.operands[kQuery]), "both key and query position"),
       expectNone(rule, without(factors.keys, rule.operands[kKey]), "not in the key"),
       expectNone(rule, without(factors.keyWidth, ofBoth), "summed, but in one operand only")});
}

Tensor AttentionOp::evaluate(const Evaluation& on) {
  Tensor out = on.zeroResult();
  const AttentionFactors factors = factorsOf(*this);
  const Factors rows = joined(joined(factors.shared, factors.groups), factors.queries);
  std::vector<std::vector<int64_t>> row;
  std::vector<std::vector<int64_t>> key;
  for (size_t operand = 0; operand < on.operands.size(); ++operand) {
    row.push_back(on.inOperand(operand, rows));
    key.push_back(on.inOperand(operand, factors.keys));
  }
  const auto queryWidth = on.inOperand(kQuery, factors.keyWidth);
  const auto keyWidth = on.inOperand(kKey, factors.keyWidth);
  const auto valueWidth = on.inOperand(kValue, factors.valueWidth);
  const auto outWidth = on.inResult(factors.valueWidth);
  const auto outRow = on.inResult(rows);
  const auto positions = on.positions(factors.queries);
  const auto window = static_cast<int64_t>(getWindow());

  const auto score = [&](size_t r, int64_t j) {
    const int64_t i = positions[r % positions.size()];
    if (getCausal() && (j > i || (window > 0 && j <= i - window))) return -HUGE_VAL;
    double sum = 0;
    for (size_t d = 0; d < keyWidth.size(); ++d) {
      sum += on.operand(kQuery).real(row[kQuery][r] + queryWidth[d]) *
             on.operand(kKey).real(row[kKey][r] + key[kKey][j] + keyWidth[d]);
    }
    sum *= getScale().convertToDouble();
    if (on.operands.size() <= kMask) return sum;
    const double mask = on.operand(kMask).real(row[kMask][r] + key[kMask][j]);
    return isFloat(on.operand(kMask).type) ? sum + mask : mask != 0 ? sum : -HUGE_VAL;
  };
  std::vector<double> weights(key[kKey].size());
  for (size_t r = 0; r < outRow.size(); ++r) {
    for (size_t j = 0; j < weights.size(); ++j) weights[j] = score(r, j);
    normalize(weights);
    for (size_t e = 0; e < outWidth.size(); ++e) {
      double sum = 0;
      for (size_t j = 0; j < weights.size(); ++j) {
        sum +=
            weights[j] * on.operand(kValue).real(row[kValue][r] + key[kValue][j] + valueWidth[e]);
      }
      out.setReal(outRow[r] + outWidth[e], sum);
    }
  }
  return out;
}

Term AttentionOp::decompose(TermBuilder& builder) {
  const AttentionFactors factors = factorsOf(*this);
  const std::vector<Term> operands = termsOf(*this);
  const Term hidden = builder.real(-HUGE_VAL);
  Term scores =
      builder.apply(Function::Mul, {builder.dot(operands[kQuery], operands[kKey], factors.keyWidth),
                                    builder.real(getScale().convertToDouble())});
  if (operands.size() > kMask) {
    scores = isFloat(dtypeOf(operands[kMask].value))
                 ? builder.apply(Function::Add, {scores, operands[kMask]})
                 : builder.apply(Function::Select, {operands[kMask], scores, hidden});
  }
  if (const std::optional<Term> isVisible = visibleKeys(*this, builder)) {
    scores = builder.apply(Function::Select, {*isVisible, scores, hidden});
  }
  const Term largest = builder.reduce(Combiner::Max, scores, factors.keys);
  const Term powers =
      builder.apply(Function::Exp, {builder.apply(Function::Sub, {scores, largest})});
  const Term sum = builder.reduce(Combiner::Sum, powers, factors.keys);
  const Term weights = builder.apply(
      Function::Select, {builder.apply(Function::Equal, {largest, hidden}), builder.real(0),
                         builder.apply(Function::Div, {powers, sum})});
  return builder.dot(builder.cast(weights, dtypeOf(operands[kValue].value)), operands[kValue],
                     factors.keys);
}

}  // namespace partita::ir

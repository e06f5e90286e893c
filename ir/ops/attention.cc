// out[b..., i, e] = sum over j of softmax_j(scale * query[b..., i, :] . key[b..., j, :]) *
//                   value[b..., j, e]
// A sink leaves the keys the share sigmoid(log-sum-exp - sink) of their row, so it multiplies the
// row's result by that. Dropout comes after the softmax, so it leaves the log-sum-exp alone.

#include <cfloat>

#include "ir/ops/attention_rows.h"
#include "ir/ops/row_dropout.h"
#include "ir/ops/support.h"

namespace partita::ir {
namespace {

// Which keys each query may see by position, or nothing if it sees all.
std::optional<Term> visibleKeys(AttentionOp op, TermBuilder& builder) {
  if (!op.getCausal()) return std::nullopt;
  const AttentionFactors factors = factorsOf(op);
  const Shape sizes = plainRule(op).sizes;
  const Term i = builder.positions(factors.queries, sizes);
  const Term j = builder.positions(factors.keys, sizes);
  Term isPast = builder.apply(Function::LessEqual, {j, i});
  if (op.getWindow() == 0) return isPast;
  const Term distance = builder.apply(Function::Sub, {i, j});
  const Term isNear = builder.apply(Function::Less, {distance, builder.integer(op.getWindow())});
  return builder.apply(Function::And, {isPast, isNear});
}

// What a `dropout` op needs, with its rate under `rateName`, or the gradient of attention.
void addDropout(AttentionOp op, TermBuilder& builder, llvm::StringRef rateName,
                TermBuilder::OpSpec& spec) {
  spec.attributes.append({builder.attribute(rateName, traitsOf(op).dropout),
                          builder.attribute("stream", op.getStreamAttr().getInt())});
}

// They lose the same elements as in the fused kernels.
Term droppedWeights(AttentionOp op, TermBuilder& builder, const Term& weights) {
  const AttentionTraits traits = traitsOf(op);
  const AttentionFactors roles = factorsOf(op);
  if (traits.seeds) {
    const Term positions = builder.positions(roles.keys, plainRule(op).sizes);
    const Term factors =
        dropoutFactors(builder, termsOf(op)[*traits.seeds], positions, traits.dropout);
    return builder.apply(Function::Mul, {weights, factors});
  }
  if (traits.dropout == 0) return weights;
  // A `dropout` op counts its elements in the order of its factors' numbers.
  const Factors order = joined(joined(roles.drawnRows(), roles.keys), weights.factors);
  TermBuilder inOrder(op.getOperation());
  if (const std::optional<Strategy> strategy = strategyOf(op))
    inOrder.splitAs(pick(*strategy, order));
  Term renumbered = weights;
  for (int& factor : renumbered.factors) factor = llvm::find(order, factor) - order.begin();
  TermBuilder::OpSpec spec{.type = dtypeOf(weights.value), .result = renumbered.factors};
  addDropout(op, inOrder, "rate", spec);
  return {inOrder.create<DropoutOp>({renumbered}, spec).value, weights.factors};
}

// The fused kernels hold a head in fast memory.
bool hasWideHeads(const FactorRule& rule, const AttentionFactors& factors) {
  constexpr int64_t kWidestHead = 512;
  return std::max(rule.sizeOf(factors.keyWidth), rule.sizeOf(factors.valueWidth)) > kWidestHead;
}

// Gives the sinks their gradient, and returns the one that the keys' own softmax gets. The scores'
// gradient is p' * (g . value - g . out) with p' = share * p, and `out` the result with sinks.
Term passSinks(GradientBuilder& builder, const AttentionFactors& factors) {
  const Real lead = Real(builder, builder.result(1)) - Real(builder, builder.operand(kSinks));
  const Real upstream(builder, builder.upstream());
  if (builder.wants(kSinks)) {
    const Real slope = (upstream * Real(builder, builder.result(0))).sum(factors.valueWidth);
    const Real ofSink = (-lead).apply(Function::Sigmoid);
    builder.give(kSinks, -(slope * ofSink));
  }
  return builder.cast(upstream * lead.apply(Function::Sigmoid), dtypeOf(builder.upstream().value));
}

}  // namespace

double softCapOf(mlir::Operation* op) {
  const auto cap = op->getAttrOfType<mlir::FloatAttr>("soft_cap");
  return cap ? cap.getValueAsDouble() : 0;
}

std::string findSoftCapFault(mlir::Operation* op) {
  const double cap = softCapOf(op);
  const bool isValid = !op->hasAttr("soft_cap") || (cap >= FLT_MIN && cap <= FLT_MAX);
  return isValid ? "" : concat("the soft cap is ", cap, "; it must be positive, and fit in f32");
}

double softCapped(double score, double cap) {
  return cap == 0 ? score : cap * std::tanh(score / cap);
}

AttentionTraits traitsOf(mlir::Operation* op) {
  const auto read = [op](auto typed, size_t ownOperands) {
    const size_t plain = ownOperands - countIntegerOperands(op);
    AttentionTraits traits{.scale = typed.getScale().convertToDouble(),
                           .isCausal = typed.getCausal(),
                           .window = static_cast<int64_t>(typed.getWindow()),
                           .hasMask = plain > kMask,
                           .softCap = softCapOf(op),
                           .plainOperands = plain};
    if (typed.getDropout()) traits.dropout = typed.getDropoutAttr().getValueAsDouble();
    if (typed.getPacked()) {
      traits.queryDocuments = plain;
      traits.keyDocuments = plain + 1;
    }
    if (typed.getSeeded()) traits.seeds = ownOperands - 1;
    return traits;
  };
  auto forward = llvm::dyn_cast<AttentionOp>(op);
  if (forward) return read(forward, forward.getNumOperands());
  auto gradient = llvm::cast<AttentionGradientOp>(op);
  return read(gradient, gradient.outIndex());
}

Factors gradientFactors(const AttentionFactors& factors, size_t operand) {
  const Factors rows = operand == kQuery ? joined(factors.queries, factors.groups) : factors.keys;
  return joined(joined(factors.shared, rows),
                operand == kValue ? factors.valueWidth : factors.keyWidth);
}

std::optional<RingRule> ringRuleOf(const FactorRule& rule, const AttentionFactors& factors) {
  const auto isLong = [&](int factor) { return rule.sizes[factor] > 1; };
  const auto staying = llvm::find_if(factors.queries, isLong);
  const auto passed = llvm::find_if(factors.keys, isLong);
  if (staying == factors.queries.end() || passed == factors.keys.end() ||
      hasWideHeads(rule, factors)) {
    return std::nullopt;
  }
  return RingRule{*passed, *staying, without(factors.queries, {*staying}), kMask};
}

RingSchedule ringScheduleOf(mlir::Operation* op, const FactorRule& rule,
                            const AttentionFactors& factors, int64_t members) {
  const auto sideOf = [&](const Factors& positions, int split) {
    return RingSide{rule.sizes[split], rule.sizeOf(positions) / rule.sizes[split]};
  };
  const AttentionTraits traits = traitsOf(op);
  return {members, sideOf(factors.queries, rule.ring->staying),
          sideOf(factors.keys, rule.ring->passed), traits.isCausal, traits.window};
}

// Those kernels take a rank's queries to be neighbours.
bool suitsAttentionKernels(AttentionOp op) {
  const AttentionFactors factors = factorsOf(op);
  if (hasWideHeads(plainRule(op), factors)) return false;
  const std::optional<Strategy> strategy = strategyOf(op);
  if (!op.getCausal() || !strategy || factors.queries.empty()) return true;
  if (op.factorRule().isRing(*strategy)) return true;
  return llvm::all_of(llvm::drop_begin(factors.queries),
                      [&](int factor) { return (*strategy)[factor].empty(); });
}

AttentionFactors factorsOf(mlir::Operation* op) {
  FactorMap map = factorMapOf(op);
  if (auto gradient = llvm::dyn_cast<AttentionGradientOp>(op)) {
    map.result = map.operands[gradient.outIndex()];
    map.operands.resize(gradient.outIndex());
  }
  Factors scored = joined(map.operands[kQuery], map.operands[kKey]);
  if (map.operands.size() > kMask + countIntegerOperands(op)) {
    scored = joined(scored, map.operands[kMask]);
  }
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

mlir::Value AttentionOp::getMask() {
  return getNumOperands() > kMask + countIntegerOperands(*this) ? getOperand(kMask) : nullptr;
}

mlir::Value AttentionOp::getSinks() {
  return getNumOperands() > kSinks + countIntegerOperands(*this) ? getOperand(kSinks) : nullptr;
}

FactorRule AttentionOp::factorRule() {
  FactorRule rule = plainRule(*this);
  const AttentionFactors factors = factorsOf(*this);
  const Factors all = firstFactors(rule.sizes.size());
  rule.products = {without(all, factors.valueWidth), without(all, factors.keyWidth)};
  rule.productShare = getCausal() ? 0.5 : 1;
  rule.ring = ringRuleOf(rule, factors);
  return withDroppedFactorsWhole(rule.mark(factors.valueWidth, FactorKind::Whole));
}

std::string AttentionOp::findFault(const FactorRule& rule) {
  const size_t integers = countIntegerOperands(*this);
  if (std::string fault = expectOperands(*this, 3 + integers, 5 + integers); !fault.empty()) {
    return fault;
  }
  const auto window = static_cast<int64_t>(getWindow());
  if (window < 0 || (window > 0 && !getCausal())) return "a window must be positive, and causal";
  const AttentionFactors factors = factorsOf(*this);
  if (getLogSumExp() && (dtypeOf(getLogSumExp()) != DType::F32 ||
                         sorted(rule.resultFactors(1)) != sorted(factors.rows()))) {
    return "the log-sum-exp must be f32, with the factors " + toLetters(factors.rows());
  }
  if (getMask()) {
    const DType type = dtypeOf(getMask());
    if (type != DType::Bool && !isFloat(type)) return concat("the mask is ", nameOf(type));
    if (rule.sizeOf(common(factors.keyWidth, rule.operands[kMask])) > 1) {
      return "the mask has a dimension that neither the values nor the result have";
    }
  }
  if (getSinks() &&
      (!isFloat(dtypeOf(getSinks())) || !without(rule.operands[kSinks], factors.rows()).empty())) {
    return "the sinks must be floats, with no factors but " + toLetters(factors.rows());
  }
  const Factors ofKeys = joined(rule.operands[kKey], rule.operands[kValue]);
  const Factors ofBoth = common(rule.operands[kQuery], rule.operands[kKey]);
  return firstFault(
      {expectFloats(*this, getInputs().take_front(kMask)), findSoftCapFault(*this),
       findIntegerOperandFault(*this, rule), expectNone(rule, rule.onlyInResult(), "in no operand"),
       expectNone(rule, without(factors.queries, rule.result), "not in the result"),
       expectNone(rule, without(factors.queries, rule.operands[kQuery]), "not in the query"),
       expectNone(rule, common(factors.queries, ofKeys), "a query position, but in the keys"),
       expectNone(rule, common(factors.keys, rule.operands[kQuery]), "both key and query position"),
       expectNone(rule, without(factors.keys, rule.operands[kKey]), "not in the key"),
       expectNone(rule, without(factors.keyWidth, ofBoth), "summed, but in one operand only")});
}

Tensor AttentionOp::evaluate(const Evaluation& on) {
  Tensor out = on.zeroResult();
  const AttentionRows rows(*this, on);
  if (on.resultIndex > 0) {
    for (auto [r, at] : llvm::enumerate(on.inResult(rows.rows))) out.setReal(at, rows.logSumExp(r));
    return out;
  }
  const auto valueWidth = on.inOperand(kValue, rows.factors.valueWidth);
  const auto outWidth = on.inResult(rows.factors.valueWidth);
  for (auto [r, outRow] : llvm::enumerate(on.inResult(rows.rows))) {
    std::vector<double> weights = rows.weights(r);
    for (size_t j = 0; j < weights.size(); ++j) weights[j] *= rows.dropoutFactor(r, j);
    const double share =
        getSinks()
            ? 1 / (1 + std::exp(on.operand(kSinks).real(rows.at(kSinks, r)) - rows.logSumExp(r)))
            : 1;
    for (size_t e = 0; e < outWidth.size(); ++e) {
      double sum = 0;
      for (size_t j = 0; j < weights.size(); ++j) {
        sum += weights[j] * on.operand(kValue).real(rows.at(kValue, r, j) + valueWidth[e]);
      }
      out.setReal(outRow + outWidth[e], share * sum);
    }
  }
  return out;
}

Term AttentionOp::decompose(TermBuilder& builder) {
  const AttentionFactors factors = factorsOf(*this);
  const std::vector<Term> operands = termsOf(*this);
  const Term hidden = builder.real(-HUGE_VAL);
  // Unscaled, these may be beyond 16 bits.
  Term products = builder.dot(operands[kQuery], operands[kKey], factors.keyWidth);
  products.value.setType(tensorType(getContext(), DType::F32, shapeOf(products.value)));
  Term scores =
      builder.apply(Function::Mul, {products, builder.real(getScale().convertToDouble())});
  if (const double cap = softCapOf(*this); cap != 0) {
    scores = (Real(builder, scores) * (1 / cap)).apply(Function::Tanh) * cap;
  }
  if (getMask()) {
    scores = isFloat(dtypeOf(operands[kMask].value))
                 ? builder.apply(Function::Add, {scores, operands[kMask]})
                 : builder.apply(Function::Select, {operands[kMask], scores, hidden});
  }
  if (const std::optional<Term> isVisible = visibleKeys(*this, builder)) {
    scores = builder.apply(Function::Select, {*isVisible, scores, hidden});
  }
  if (const AttentionTraits traits = traitsOf(*this);
      traits.queryDocuments && traits.keyDocuments) {
    const Term isOwn = builder.apply(
        Function::Equal, {operands[*traits.queryDocuments], operands[*traits.keyDocuments]});
    scores = builder.apply(Function::Select, {isOwn, scores, hidden});
  }
  // A sink, or else two floors, keep NaN out of a row with no visible key, and out of its gradient.
  const Real all(builder, scores);
  const Real ofKeys(builder, builder.reduce(Combiner::Max, all, factors.keys));
  const Real least = getSinks() ? Real(builder, operands[kSinks]) : all.constant(-FLT_MAX);
  const Real largest = ofKeys.apply(Function::Max, least);
  detach(Term(largest).value.getDefiningOp());
  const Real powers = (all - largest).apply(Function::Exp);
  const Real total = powers.sum(factors.keys);
  const Real weights = powers / (getSinks() ? total + (least - largest).apply(Function::Exp)
                                            : total.apply(Function::Max, all.constant(0.5)));
  const Term kept = droppedWeights(*this, builder, weights);
  return builder.dot(builder.cast(kept, dtypeOf(operands[kValue].value)), operands[kValue],
                     factors.keys);
}

std::vector<SideResult> AttentionOp::savedResults() {
  return {{DType::F32, factorsOf(*this).rows()}};
}

// A mask that needs a gradient has the op decomposed first.
void AttentionOp::gradient(GradientBuilder& builder) {
  if (getMask() && builder.wants(kMask))
    fail("internal error: the mask of ", nameOf(*this), " is trained");
  std::vector<Term> operands;
  for (size_t index = 0; index < getInputs().size(); ++index) {
    if (index != kSinks || !getSinks()) operands.push_back(builder.operand(index));
  }
  operands.insert(operands.end(), {builder.result(0), builder.result(1)});
  operands.push_back(getSinks() ? passSinks(builder, factorsOf(*this)) : builder.upstream());
  std::vector<SideResult> results;
  for (const size_t operand : {kQuery, kKey, kValue}) {
    const TermBuilder::OpSpec own = builder.specFor(operand);
    const Factors needed = gradientFactors(factorsOf(*this), operand);
    results.push_back({own.type, joined(common(own.result, needed), needed)});
  }
  TermBuilder::OpSpec spec{
      .type = results.front().type,
      .result = results.front().factors,
      .axes = axesOf(*this),
      .attributes = {builder.attribute("scale", getScale().convertToDouble()),
                     builder.attribute("window", static_cast<int64_t>(getWindow()))},
      .sideResults = {results.begin() + 1, results.end()}};
  builder.addFlag(spec, "causal", getCausal());
  builder.addFlag(spec, "packed", getPacked());
  builder.addFlag(spec, "seeded", getSeeded());
  if (getSoftCap()) spec.attributes.push_back(builder.attribute("soft_cap", softCapOf(*this)));
  if (getDropout()) addDropout(*this, builder, "dropout", spec);
  mlir::Operation* all = builder.create<AttentionGradientOp>(operands, spec).value.getDefiningOp();
  for (const auto& [operand, result] : llvm::enumerate(results)) {
    builder.give(operand, {all->getResult(operand), result.factors});
  }
}

}  // namespace partita::ir

// out[i..., k] = combiner of updates[i..., j...] over the j... at which indices[i..., j...] is k
// A device that holds part of the result takes only the updates that fall in it.

#include "ir/dialect/functions.h"
#include "ir/ops/support.h"

namespace partita::ir {
namespace {

FactorRule ruleOf(mlir::Operation* op, Reduction reduction) {
  FactorRule rule = plainRule(op);
  rule.reduction = reduction;
  return rule.mark(without(rule.operandFactors(), rule.result), FactorKind::Reduced);
}

std::string findIndexingFault(mlir::Operation* op, const FactorRule& rule) {
  if (std::string fault = expectOperands(op, 2, 2); !fault.empty()) return fault;
  return firstFault(
      {expectIndices(op->getOperand(1)),
       expectNone(rule, without(rule.operands[1], rule.operands[0]), "not in the updates"),
       expectNone(rule, without(rule.onlyInOperand(0), rule.operands[1]),
                  "neither in the indices nor in the result")});
}

// Gives the offsets of each update that falls in this device's part, and of its entry.
void forEachUpdate(mlir::Operation* op, const Evaluation& on, bool wraps,
                   llvm::function_ref<void(int64_t, int64_t)> visit) {
  const Factors indexed = on.rule.onlyInResult();
  const int64_t size = on.rule.sizeOf(indexed);
  std::vector<int64_t> held(size, -1);
  for (auto [position, offset] : llvm::zip(on.positions(indexed), on.inResult(indexed))) {
    held[position] = offset;
  }
  const Factors walked = on.rule.operandFactors();
  for (auto [from, at, to] :
       llvm::zip(on.inOperand(0, walked), on.inOperand(1, walked), on.inResult(walked))) {
    const int64_t index = checkedIndex(op, on.operand(1).integer(at), size, wraps);
    if (held[index] >= 0) visit(from, to + held[index]);
  }
}

// Each update's entry of `table`, which has the result's factors.
Term entriesOf(GradientBuilder& builder, const Term& table, bool wraps) {
  TermBuilder::OpSpec spec = builder.specFor(0);
  spec.type = dtypeOf(table.value);
  builder.addFlag(spec, "wrap", wraps);
  return builder.create<GatherOp>({table, builder.operand(1)}, spec);
}

}  // namespace

FactorRule ScatterAddOp::factorRule() { return ruleOf(*this, Reduction::Sum); }

std::string ScatterAddOp::findFault(const FactorRule& rule) {
  return firstFault(
      {findIndexingFault(*this, rule), expectFloats(*this, getInputs().take_front())});
}

Tensor ScatterAddOp::evaluate(const Evaluation& on) {
  const Tensor zeros = on.zeroResult();
  std::vector<double> sums(zeros.size());
  forEachUpdate(*this, on, getWrap(),
                [&](int64_t from, int64_t to) { sums[to] += on.operand(0).real(from); });
  return Tensor::ofReals(zeros.type, zeros.shape, sums);
}

void ScatterAddOp::gradient(GradientBuilder& builder) {
  TermBuilder::OpSpec spec = builder.specFor(0);
  builder.addFlag(spec, "wrap", getWrap());
  builder.give(0, builder.create<GatherOp>({builder.upstream(), builder.operand(1)}, spec));
}

FactorRule ScatterOp::factorRule() { return ruleOf(*this, static_cast<Reduction>(getCombiner())); }

std::string ScatterOp::findFault(const FactorRule& rule) {
  const DType type = dtypeOf(*this);
  if (type == DType::Bool) return "takes no bool";
  if (isFloat(type) && getCombiner() == Combiner::Sum) return "scatter_add sums floats";
  return firstFault(
      {findIndexingFault(*this, rule), expectOneType(*this, getInputs().take_front())});
}

Tensor ScatterOp::evaluate(const Evaluation& on) {
  Tensor out = on.zeroResult();
  std::vector<Scalar> totals(out.size(), identityOf(on.rule.reduction, out.type));
  forEachUpdate(*this, on, getWrap(), [&](int64_t from, int64_t to) {
    totals[to] = combine(on.rule.reduction, out.type, totals[to], on.operand(0).values[from]);
  });
  for (int64_t index = 0; index < out.size(); ++index) out.set(index, totals[index]);
  return out;
}

// As that of `reduce`, with the updates of one entry for a row.
void ScatterOp::gradient(GradientBuilder& builder) {
  const auto atEntries = [&](const Term& table) {
    return Real(builder, entriesOf(builder, table, getWrap()));
  };
  const auto combined = [&](Combiner combiner, const Real& updates) {
    TermBuilder::OpSpec spec{.result = builder.rule().result};
    for (const int factor : spec.result) spec.newSizes[factor] = builder.rule().sizes[factor];
    builder.addFlag(spec, "wrap", getWrap());
    const std::vector<Term> operands = {updates, builder.operand(1)};
    if (combiner == Combiner::Sum) return atEntries(builder.create<ScatterAddOp>(operands, spec));
    spec.attributes.push_back(builder.attribute(combiner));
    return atEntries(builder.create<ScatterOp>(operands, spec));
  };
  const auto countOf = [&](const Term& flags) { return combined(Combiner::Sum, {builder, flags}); };
  const Real g = atEntries(builder.upstream());
  const Real x(builder, builder.operand(0));
  if (getCombiner() != Combiner::Product) {
    // The result itself may have been rounded.
    const Term isBest = x.equals(combined(getCombiner(), x));
    builder.give(0, (g / countOf(isBest)).where(isBest));
    return;
  }
  const Term isZero = x.equals(x.constant(0));
  const Real nonzero = x.constant(1).where(isZero, x);
  const Real others = combined(Combiner::Product, nonzero) / nonzero;
  builder.give(0, (g * others).where(countOf(isZero).equals({builder, isZero})));
}

}  // namespace partita::ir

#include "ir/builder/gradient_builder.h"

#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"

namespace partita::ir {

GradientBuilder::GradientBuilder(FactorOp op, mlir::Value upstream, std::vector<bool> wanted,
                                 Recall recall, mlir::Operation* place)
    : TermBuilder(op.getOperation()),
      op_(op),
      rule_(op.factorRule()),
      upstream_(upstream),
      wanted_(std::move(wanted)),
      recall_(std::move(recall)),
      gradients_(op->getNumOperands()),
      nextFactor_(rule_.sizes.size()) {
  builder_.setInsertionPoint(place);
}

std::vector<mlir::Value> GradientBuilder::run() {
  op_.gradient(*this);
  return gradients_;
}

Term GradientBuilder::upstreamOfProduct() {
  const DType type = dtypeOf(op_->getOperand(0));
  const bool isOfHalves = type == dtypeOf(op_->getOperand(1)) && isNarrowFloat(type);
  return isOfHalves ? cast(upstream(), type) : upstream();
}

Term GradientBuilder::operand(size_t index) {
  return {recall_({op_->getOperand(index), rule_.operands[index]}), rule_.operands[index]};
}

Term GradientBuilder::result(size_t index) {
  const Factors& factors = rule_.resultFactors(index);
  return {recall_({op_->getResult(index), factors}), factors};
}

TermBuilder::OpSpec GradientBuilder::specFor(size_t operand) const {
  const bool staysWide = dtypeOf(upstream_) != dtypeOf(op_->getResult(0));
  OpSpec spec{.type = dtypeOf(staysWide ? upstream_ : op_->getOperand(operand)),
              .result = rule_.operands[operand]};
  for (int factor : spec.result) spec.newSizes[factor] = rule_.sizes[factor];
  return spec;
}

void GradientBuilder::give(size_t operand, const Term& gradient) {
  if (!wants(operand)) return;
  OpSpec spec = specFor(operand);
  const Factors summed = without(gradient.factors, spec.result);
  Term fitted = gradient;
  if (!summed.empty() && without(spec.result, gradient.factors).empty()) {
    spec.attributes = {attribute(Combiner::Sum)};
    fitted = create<ReduceOp>({gradient}, spec);
  } else if (!summed.empty()) {
    fitted = reduce(Combiner::Sum, gradient, summed);
  }
  gradients_[operand] = arrange(cast(fitted, spec.type), spec.result, spec.newSizes).value;
}

void addSavedResults(SavingOp op) {
  if (op->getNumResults() > 1) refuse(nameOf(op), ": only its first result has a gradient");
  FactorRule rule = plainRule(op);
  mlir::OperationState state(op.getLoc(), op->getName(), op->getOperands(),
                             op->getResult(0).getType(), op->getAttrDictionary().getValue());
  for (const auto& [type, factors] : op.savedResults()) {
    state.addTypes(tensorType(op.getContext(), type, pick(rule.sizes, factors)));
    rule.sideResults.push_back(factors);
  }
  mlir::Operation* saving = mlir::OpBuilder(op).create(state);
  setFactorMap(saving, rule);
  op->getResult(0).replaceAllUsesWith(saving->getResult(0));
  op.erase();
}

}  // namespace partita::ir

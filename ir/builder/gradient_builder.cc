#include "ir/builder/gradient_builder.h"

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

Term GradientBuilder::operand(size_t index) {
  return {recall_({op_->getOperand(index), rule_.operands[index]}), rule_.operands[index]};
}

Term GradientBuilder::result() {
  return {recall_({op_->getResult(0), rule_.result}), rule_.result};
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

llvm::SmallVector<mlir::Value> savedForGradient(FactorOp op, const std::vector<bool>& wanted) {
  llvm::SmallVector<mlir::Value> saved;
  const auto note = [&](const Term& term) {
    if (!llvm::is_contained(saved, term.value)) saved.push_back(term.value);
    return term.value;
  };
  // The rule is tried out, with the result standing in for its own gradient.
  mlir::Operation* next = op->getNextNode();
  GradientBuilder(op, op->getResult(0), wanted, note, next).run();
  while (next->getPrevNode() != op) next->getPrevNode()->erase();
  return saved;
}

}  // namespace partita::ir

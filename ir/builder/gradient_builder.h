#pragma once

#include <functional>

#include "ir/builder/term_builder.h"

namespace partita::ir {

// What an op's gradient rule works with. Its ops have the op's factors, and so its strategy.
class GradientBuilder : public TermBuilder {
 public:
  // Gives a value of the forward pass, which the op holds in `factors`, to the backward pass.
  using Recall = std::function<mlir::Value(const Term&)>;

  // `wanted` has a flag for each operand. Builds before `place`.
  GradientBuilder(FactorOp op, mlir::Value upstream, std::vector<bool> wanted, Recall recall,
                  mlir::Operation* place);

  // One for each operand, of its shape and type; null if it is not wanted or is zero throughout.
  std::vector<mlir::Value> run();

  const FactorRule& rule() const { return rule_; }
  bool wants(size_t operand) const { return operand < wanted_.size() && wanted_[operand]; }
  // The gradient of the op's result.
  Term upstream() const { return {upstream_, rule_.result}; }
  // A product of halves has products of halves for its gradients, even if its result is f32.
  Term upstreamOfProduct();
  // Asking for one of these two makes the step save it, or compute it again.
  Term operand(size_t index);
  Term result(size_t index = 0);

  // A rule's answer. It is summed over the factors that the operand lacks, and broadcast along
  // those that the term lacks.
  void give(size_t operand, const Term& gradient);
  // For an op that makes an operand's gradient in one go, so that it can stay a partial sum.
  OpSpec specFor(size_t operand) const;
  // One that the op does not have, and that is therefore never split.
  int newFactor() { return nextFactor_++; }

 private:
  FactorOp op_;
  FactorRule rule_;
  mlir::Value upstream_;
  std::vector<bool> wanted_;
  Recall recall_;
  std::vector<mlir::Value> gradients_;
  int nextFactor_;
};

// Replaces the op by one that also gives the results that its gradient reads.
void addSavedResults(SavingOp op);

}  // namespace partita::ir

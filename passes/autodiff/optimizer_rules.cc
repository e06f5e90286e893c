// The optimizers, with PyTorch's formulas.

#include "passes/autodiff/optimizer_rules.h"

#include "base/support/error.h"

namespace partita::passes::train {
namespace {

using ir::Function;
using ir::Real;

OptimizerRule sgd(const Real& rate) {
  return [=](const Real& g, std::vector<Real>& /*moments*/) { return g * rate; };
}

OptimizerRule adamW(StepBuilder& builder, const Real& rate, const Real& step) {
  const Real beta1 = builder.hyperparameter(training::kBeta1);
  const Real beta2 = builder.hyperparameter(training::kBeta2);
  const Real epsilon = builder.hyperparameter(training::kEpsilon);
  // These two correct for the moments' start at 0.
  const Real corrected = rate / (1 - beta1.apply(Function::Pow, step));
  const Real inverseBias = (1 - beta2.apply(Function::Pow, step)).apply(Function::Rsqrt);
  return [=](const Real& g, std::vector<Real>& moments) {
    const Real m = moments[0] = moments[0] * beta1 + g * (1 - beta1);
    const Real v = moments[1] = moments[1] * beta2 + g * g * (1 - beta2);
    return m / (v.apply(Function::Sqrt) * inverseBias + epsilon) * corrected;
  };
}

}  // namespace

OptimizerRule ruleOf(Optimizer optimizer, StepBuilder& builder, const Real& rate,
                     const ir::Term& updates) {
  switch (optimizer) {
    case Optimizer::Sgd:
      return sgd(rate);
    case Optimizer::AdamW:
      return adamW(builder, rate, {builder, updates});
    case Optimizer::None:
      break;
  }
  fail("internal error: a step without an optimizer has no update");
}

}  // namespace partita::passes::train

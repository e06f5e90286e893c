#pragma once

// The one table of optimizers. Their formulas are in passes/autodiff/optimizer_rules.cc.

namespace partita {

// In the order of the public enumeration, so a new one goes last. With None, the step changes
// nothing and returns its gradients.
enum class Optimizer { Sgd, AdamW, None };

struct OptimizerFacts {
  const char* name = nullptr;
  int moments = 0;  // How many f32 tensors it keeps for each parameter: at most two.
  bool takesBetas = false;
  bool takesEpsilon = false;
};

constexpr OptimizerFacts factsOf(Optimizer optimizer) {
  // clang-format off
  switch (optimizer) {
    case Optimizer::Sgd:   return {"sgd"};
    case Optimizer::AdamW: return {"adamw", 2, true, true};
    case Optimizer::None:  return {"none"};
  }
  // clang-format on
  return {};
}

constexpr const char* nameOf(Optimizer optimizer) { return factsOf(optimizer).name; }

}  // namespace partita

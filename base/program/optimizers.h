#pragma once

// The one table of optimizers. Their formulas are in passes/autodiff/optimizer_rules.cc.

#include "partita/choices.h"

namespace partita {

using v1::Optimizer;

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

namespace v1 {
using partita::nameOf;  // For argument-dependent lookup.
}

}  // namespace partita

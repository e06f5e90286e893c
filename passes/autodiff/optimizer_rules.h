#pragma once

#include <functional>

#include "passes/autodiff/steps.h"

namespace partita::passes::train {

// Returns what a step takes off a parameter, beside weight decay, and gives `moments` their next
// values. There are as many of them as the optimizer's row of base/program/optimizers.h says.
using OptimizerRule =
    std::function<ir::Real(const ir::Real& gradient, std::vector<ir::Real>& moments)>;

// Builds what all parameters share. `updates` counts this step too.
OptimizerRule ruleOf(Optimizer optimizer, StepBuilder& builder, const ir::Real& rate,
                     const ir::Term& updates);

}  // namespace partita::passes::train

#pragma once

// How much work a problem gets.

#include "strategy/solver/elimination_order.h"
#include "strategy/solver/solver.h"

namespace partita::solver {

// `finest` is the ordering under the options' merge limit. Returns it, or a coarser one.
EliminationOrder affordable(const Problem& problem, EliminationOrder finest,
                            const Options& options);
// For closing the gap.
double stepsAllowed(const Problem& problem, const EliminationOrder& ordering,
                    const Options& options);

}  // namespace partita::solver

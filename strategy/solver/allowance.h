#pragma once

// How much work a problem gets.

#include "strategy/solver/schedule.h"
#include "strategy/solver/solver.h"

namespace partita::solver {

// `finest` is the schedule under the options' merge limit. Returns it, or a coarser one.
Schedule affordable(const Problem& problem, Schedule finest, const Options& options);
// For closing the gap.
double stepsAllowed(const Problem& problem, const Schedule& schedule, const Options& options);

}  // namespace partita::solver

#pragma once

#include "strategy/solver/standing.h"

namespace partita::solver {

// For graphs of any width, and for as long as there is effort: message passing under a price for
// each moment raises the bound, and exact solves over neighbourhoods better the standing's point.
void improveAnytime(const Problem& problem, Standing& standing, Effort& effort);

}  // namespace partita::solver

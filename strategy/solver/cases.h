#pragma once

#include "strategy/solver/solver.h"

namespace partita::solver {

// Solves the problem once for each choice of `node`. Where one node decides much of the memory, a
// price on memory blends its choices, and so bounds far lower than any of them. The point has no
// choices if none was found within the limit.
Solution solveByCases(const Problem& problem, int node, Options options);

}  // namespace partita::solver

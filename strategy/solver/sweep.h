#pragma once

#include "strategy/solver/elimination.h"
#include "strategy/solver/market.h"

namespace partita::solver {

struct SweepGoal {
  int64_t memoryLimit = 0;  // Enforced at the watched moments only.
  Cost costToBeat = 0;      // Finite.
  // How much cost, in all, thinning the fronts may lose.
  double tolerance = 0;
  size_t width = 1;  // The most partial points kept at a time.
};

struct SweepResult {
  std::vector<Choices> finalists;  // Cheapest first.
  double bound = 0;                // Nothing within the limit costs less.
  bool isComplete = true;          // The width and the effort were enough.
};

// Chooses node after node, and carries Pareto fronts over cost and watched memory: one front for
// each way of choosing the nodes that later ones depend on. The guides bound what each partial
// point can still come to. They may price watched memory only: a point that dominates another
// there could else be dropped for its other moments.
SweepResult sweep(const Problem& problem, const EliminationOrder& ordering,
                  const std::vector<const Elimination*>& guides, const std::vector<Watch>& watches,
                  const SweepGoal& goal, Effort& effort);

}  // namespace partita::solver

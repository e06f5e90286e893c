#pragma once

#include "strategy/solver/problem.h"

namespace partita::solver {

struct Options {
  int64_t memoryLimit = std::numeric_limits<int64_t>::max();  // At every moment.
  // The caller has a plan of this cost, so the search may stop once its bound gets there.
  Cost cutoff = kInfinite;
  // Limits on work. They count steps, not time, so that any machine gives the same answer.
  double mergeLimit = 1 << 23;
  int64_t branchingSteps = 30'000;
};

struct Solution {
  // The cheapest found within the limit. If none was, the one that needs least memory: with its
  // peak as the limit, solving succeeds.
  Point point;
  // No choices within the limit cost less.
  Cost lowerBound = 0;
  // No choices at all do.
  Cost unlimitedBound = 0;
};

// Exact if the graph is narrow enough and its cheapest choices fit, and on any small problem.
// Otherwise the bound says how far from the best the answer can be.
Solution solve(const Problem& problem, const Options& options = {});

}  // namespace partita::solver

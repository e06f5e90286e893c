#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "strategy/solver/problem.h"

namespace partita::solver {

struct Progress {
  Cost cost = kInfinite;  // Until something fits.
  Cost lowerBound = 0;
};

struct Options {
  int64_t memoryLimit = std::numeric_limits<int64_t>::max();  // At every moment.
  // The caller has a plan of this cost, so the search may stop once its bound gets there.
  Cost cutoff = kInfinite;
  // It may also stop once the cost, or the cutoff, is within this fraction above the bound.
  double gap = 0;
  // Whether to go on looking for the least memory once it is proved that nothing fits.
  bool needsLeanest = true;
  // Once past, the best so far is returned. The few eliminations that give a first bound and a
  // first point run all the same.
  std::optional<std::chrono::steady_clock::time_point> deadline;
  // Called when the cost or the bound gets better.
  std::function<void(const Progress&)> progress;
  // Limits on work. They count steps, not time, so that any machine gives the same answer.
  // Without a deadline the steps must be finite.
  double mergeLimit = 1 << 23;  // Combinations of choices that one elimination may visit.
  double steps = 3e7;           // For closing the gap on a narrow graph. Each takes a few ns.
  double wideSteps = 1e9;       // And on one that is too wide for `mergeLimit`.
  // For a caller with many problems: within those limits, the work on a wide graph stays in
  // proportion to the size of its tables. A graph that would take far more counts as wide.
  bool isFrugal = false;
};

struct Solution {
  // The cheapest found within the limit. If none was, the one that needs least memory: with its
  // peak as the limit, solving succeeds. A search that stops at the cutoff, or that does not need
  // the leanest, may leave any point. Its cost is infinite if nothing allowed was found.
  Point point;
  // No choices within the limit cost less. Infinite if it is proved that there are none.
  Cost lowerBound = 0;
  // No choices at all do.
  Cost unlimitedBound = 0;
};

// Exact if the graph is narrow enough and its cheapest choices fit, and on any small problem.
// Otherwise the bound says how far from the best the answer can be. See docs/solver.md.
Solution solve(const Problem& problem, const Options& options = {});

}  // namespace partita::solver

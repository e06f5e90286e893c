#pragma once

#include "strategy/solver/elimination.h"

namespace partita::solver {

struct BranchingGoal {
  int64_t memoryLimit = 0;
  Cost costToBeat = kInfinite;
  // What the priced sum of choices within the limit can exceed their cost by.
  double priceOfLimit = 0;
  bool stopsAtFirst = false;
};

struct BranchingResult {
  Point best;               // Without choices if nothing met the goal.
  bool isComplete = false;  // Nothing cheaper meets the goal.
};

// A depth-first walk that the elimination guides and bounds. Each choice tried takes one of
// `steps`, so the outcome does not depend on the machine.
BranchingResult branchAndBound(const Problem& problem, const Schedule& schedule,
                               const Elimination& guide, const BranchingGoal& goal, int64_t& steps);

}  // namespace partita::solver

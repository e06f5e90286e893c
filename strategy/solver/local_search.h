#pragma once

// Ways to better a point that is within the memory limit. All return one that still is.

#include "strategy/solver/problem.h"

namespace partita::solver {

// The best mix of the first nodes of one point with the last nodes of the other. A price on memory
// switches all of a model's equal blocks at once; this switches only as many as must be.
Point spliced(const Problem& problem, const Point& fitting, const Point& cheaper,
              int64_t memoryLimit);

// Changes one node at a time while that lowers the cost.
Point polished(const Problem& problem, Point point, int64_t memoryLimit);

}  // namespace partita::solver

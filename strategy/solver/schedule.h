#pragma once

#include "strategy/solver/problem.h"

namespace partita::solver {

// Nodes that have more than one choice, the last to be eliminated first.
using Scope = std::vector<int>;

// The order in which to eliminate nodes, and what each elimination reads and makes. It depends on
// the graph's shape alone. A *function* is a table over a scope: first come the problem's terms,
// then the messages that eliminations make.
struct Schedule {
  // Adds functions up and takes the least over a node's choices.
  struct Merge {
    std::vector<int> inputs;
    int message = 0;
    int pattern = 0;  // Equal for merges that do the same arithmetic on their inputs.
  };
  // A node's functions go into one merge, or into several if one would be too large. Several
  // merges each pick their own best choice, so what comes out is a bound.
  struct Bucket {
    int node = 0;
    std::vector<Merge> merges;
  };

  std::vector<Scope> scopes;  // One a function.
  std::vector<Bucket> buckets;
  bool isExact = true;
  double work = 0;
};

// No merge visits more than `mergeLimit` combinations, unless one function alone does.
// Nodes go in the order given, if there is one.
Schedule scheduleFor(const Problem& problem, double mergeLimit, const std::vector<int>& order = {});

// Each bucket after those of the nodes that it depends on, with few chosen nodes waiting at a time.
std::vector<const Schedule::Bucket*> choosingOrder(const Schedule& schedule);

// How far an entry of a function over `scope` moves with one more of `node`; 0 if it is not there.
size_t strideOf(const Problem& problem, const Scope& scope, int node);

}  // namespace partita::solver

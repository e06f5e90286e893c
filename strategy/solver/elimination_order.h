#pragma once

#include "strategy/solver/problem.h"

namespace partita::solver {

// Nodes that have more than one choice, the last to be eliminated first.
using Scope = std::vector<int>;

// The order in which to eliminate nodes, and what each elimination reads and makes. It depends on
// the graph's shape alone. A *function* is a table over a scope: first come the problem's terms,
// then the messages that eliminations make.
struct EliminationOrder {
  // Adds functions up and takes the least over a node's choices.
  struct Merge {
    std::vector<int> inputs;
    int message = 0;
    int pattern = 0;
  };
  // The arithmetic that a merge does on its inputs.
  struct Pattern {
    size_t width = 0;            // The choices of the node that goes.
    std::vector<size_t> counts;  // Those of each node of the message; a single 1 if it has none.
    // For each of these nodes and each input, how far its entry moves with one more of the node.
    std::vector<size_t> strides;
    auto operator<=>(const Pattern&) const = default;
  };
  // A node's functions go into one merge, or into several if one would be too large. Several
  // merges each pick their own best choice, so what comes out is a bound.
  struct Bucket {
    int node = 0;
    std::vector<Merge> merges;
  };

  std::vector<Scope> scopes;  // One a function.
  std::vector<Bucket> buckets;
  std::vector<Pattern> patterns;
  bool isExact = true;
  double work = 0;
};

// No merge visits more than `mergeLimit` combinations, unless one function alone does.
// Nodes go in the order given, if there is one.
EliminationOrder orderingFor(const Problem& problem, double mergeLimit,
                             const std::vector<int>& order = {});

// Each bucket after those of the nodes that it depends on, with few chosen nodes waiting at a time.
std::vector<const EliminationOrder::Bucket*> choosingOrder(const EliminationOrder& ordering);

}  // namespace partita::solver

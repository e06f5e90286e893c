#pragma once

#include "strategy/solver/elimination.h"

namespace partita::solver {

// For each node and choice, a bound on the cost of all choices within the limit that include it.
using ChoiceBounds = std::vector<std::vector<double>>;

// Shifts priced costs between nodes and their edges, which raises the sum of their minima towards
// the bound of the linear relaxation: sequential tree-reweighted message passing. The work is
// linear in the size of the tables, however wide the graph.
class Messages {
 public:
  // Costs above `ceiling`, forbidden ones too, count as that much.
  Messages(const Problem& problem, Cost ceiling);

  // The messages are kept, so a small change of prices needs few passes.
  void reprice(const Prices& prices);
  // Once through the nodes and back. Returns the choices that looked best on the way.
  Choices pass();
  double stepsOfPass() const { return steps_; }

  // The second result holds whatever is chosen.
  std::pair<ChoiceBounds, double> boundsWithin(int64_t memoryLimit) const;

 private:
  using Values = std::vector<double>;
  // One end of an edge. The table is kept once for each end, with that end's choices in a row.
  struct End {
    int node = 0;
    Values table;
    Values moved;  // From the edge to the node.
  };

  // The least that the edge can add to each choice at this end.
  void pull(int end, Values& moved) const;
  void visit(int node, bool isForward, Choices& choices);
  void fillEdges(bool withBytesOnly, const Prices& prices);

  const Problem& problem_;
  Cost ceiling_;
  std::vector<End> ends_;  // An edge's two ends differ in the lowest bit.
  std::vector<std::vector<int>> endsOf_;
  std::vector<int> firstEndOf_;  // One a term.
  std::vector<bool> hasBytes_;   // One an edge.
  std::vector<Values> own_;      // Priced costs of each node alone.
  Values belief_, outlook_;
  double priceOfLimit_ = 0;
  double steps_ = 0;
};

}  // namespace partita::solver

#pragma once

#include "passes/plan/constraints/catalog.h"
#include "passes/plan/constraints/decisions.h"

namespace partita::passes {

// The strategies that each op may take, and the layouts that each value may be held in.
struct SearchSpace {
  std::vector<Catalog::ListId> ops;
  std::vector<Catalog::ListId> values;
  std::vector<Catalog::ListId> optimizers;  // One for each of a value's; see zero.h.
  // Ops of an expert layer make one choice: the same place in their lists. By op, this is the first
  // of those, or -1. It is empty if there are none.
  std::vector<int> leaders;

  int leaderOf(int op) const { return leaders.empty() ? -1 : leaders[op]; }
};

// The mesh's axes in a few groups. An open op splits its batch and its sequence over the first two,
// and gives each free group to one of its factors or to none.
struct Grouping {
  Axes batch, sequence;
  std::vector<Axes> free;  // Farthest first.
  bool hasRoles = false;

  auto operator<=>(const Grouping&) const = default;
};

// The ways to see the mesh as a rectangle of two free groups.
std::vector<Grouping> freeGroupingsOf(const Mesh& mesh);
// The ways to see it as a box: the batch farthest, then the sequence, then one free group.
std::vector<Grouping> roleGroupingsOf(const GraphFacts& graph, const Mesh& mesh);

// Under any free grouping.
Catalog::ListId searchedStrategiesOf(const GraphFacts& graph, const OpFacts& op, const Mesh& mesh,
                                     Catalog& catalog);

SearchSpace searchSpaceFor(const Decisions& decisions, const Grouping& grouping, Catalog& catalog);

}  // namespace partita::passes

#pragma once

#include "passes/plan/catalog.h"
#include "passes/plan/decisions.h"

namespace partita::passes {

// The strategies that each op may take, and the layouts that each value may be held in.
struct SearchSpace {
  std::vector<Catalog::ListId> ops;
  std::vector<Catalog::ListId> values;
  std::vector<Catalog::ListId> optimizers;  // One for each of a value's; see zero.h.
};

// The mesh's axes in a few groups, farthest first. An open op gives each group to one of its
// factors or to none.
using Grouping = std::vector<Axes>;

// The ways to see the mesh as a rectangle.
std::vector<Grouping> groupingsOf(const Mesh& mesh);

// Under any grouping.
Catalog::ListId searchedStrategiesOf(const OpFacts& op, const Mesh& mesh, Catalog& catalog);

SearchSpace searchSpaceFor(const Decisions& decisions, const Grouping& grouping, Catalog& catalog);

}  // namespace partita::passes

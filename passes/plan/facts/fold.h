#pragma once

// A smaller graph whose plans are those of the model in which each stack's blocks are alike.

#include "passes/plan/facts/graph_facts.h"

namespace partita::passes {

struct Folding {
  GraphFacts graph;
  std::vector<int> opImages, valueImages;  // For each of the model's, the one that stands for it.
};

Folding withoutFolding(const GraphFacts& model);

// Of each stack it keeps the first block, the last, and one of each kind between them; and ties all
// their choices to the first's. A stack stays whole if it has too few blocks to drop one, or they
// do not form a plain chain. Nothing if all do.
std::optional<Folding> foldBlocks(const GraphFacts& model);

}  // namespace partita::passes

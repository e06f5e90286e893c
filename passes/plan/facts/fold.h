#pragma once

// A smaller graph whose plans are those of the model in which all repeated blocks are alike.

#include "passes/plan/facts/graph_facts.h"

namespace partita::passes {

struct Folding {
  GraphFacts graph;
  std::vector<int> opImages, valueImages;  // For each of the model's, the one that stands for it.
};

Folding withoutFolding(const GraphFacts& model);

// Keeps the first block, the last, and one of each kind between them; and ties all their choices to
// the first's. Nothing if there are too few blocks to drop one, or they do not form a plain chain.
std::optional<Folding> foldBlocks(const GraphFacts& model);

}  // namespace partita::passes

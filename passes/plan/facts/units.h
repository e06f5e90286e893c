#pragma once

// The pieces that a pipeline's chunks are made of.

#include "passes/plan/facts/graph_facts.h"

namespace partita::passes {

// How finely a search tells ops apart.
enum class Grain {
  Folded,        // The blocks of a stack are alike.
  Units,         // Each block has choices of its own.
  OpsButTables,  // And a pipeline may be cut inside one,
  Ops,           // or inside the making of a mask.
};

// Units are runs of ops, numbered in the model's order.
struct Units {
  // An op lies in one unit, unless it floats: then it goes wherever it is read, as a mask does.
  std::vector<UnitSet> ofOps, ofValues;
  std::vector<bool> floats;  // By op.
  std::vector<int> blocks;   // By unit; kNoBlock outside the repeated blocks.

  int count() const { return static_cast<int>(blocks.size()); }
};

// A unit is a repeated block, or outside those a product with the light ops that follow it. At a
// finer grain it is a single op. An expert layer always stays in one.
Units unitsOf(const GraphFacts& graph, Grain grain);

// Sorts the ops and values of `graph` into parts. Each stands for those of `model` that the images
// map to it.
void assignParts(const GraphFacts& model, const Units& units, const std::vector<int>& opImages,
                 const std::vector<int>& valueImages, GraphFacts& graph);

}  // namespace partita::passes

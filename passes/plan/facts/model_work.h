#pragma once

// How much a step does, however it is spread.

#include "passes/plan/facts/graph_facts.h"

namespace partita::passes {

// Of the products of both passes, without any that are computed again.
double modelFlopsOf(const GraphFacts& graph);
// The elements of the first value that comes from the inputs and indexes a table of weights, or 0.
int64_t tokensOf(const GraphFacts& graph);

}  // namespace partita::passes

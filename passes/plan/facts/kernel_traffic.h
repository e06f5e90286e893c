#pragma once

#include "passes/plan/facts/graph_facts.h"

namespace partita::passes {

// Says which values and gradients go through memory once the back end has fused kernels, if no
// reshard comes between them. The gradients' facts must be known.
void addKernelTraffic(GraphFacts& graph);

}  // namespace partita::passes

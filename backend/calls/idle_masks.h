#pragma once

// A padding mask slows attention down even if it hides nothing, as in most training batches.

#include "backend/graph/local_graph.h"

namespace partita::backend {

// Whether the bias is 0 throughout when the inputs that it comes from are all at their defaults, or
// all ones if they have none. If so, those values go into the graph's `neutralInputs`.
bool mayBeIdle(LocalGraph& graph, const Node& bias);

}  // namespace partita::backend

#pragma once

// A low-rank update of a projection, as an adapter's is, has two thin products and a scaling
// between them. Their time goes into memory and launches, and not into arithmetic.

#include "backend/calls/calls.h"

namespace partita::backend {

// Whether both are matrix products, and `thin` has fewer terms in each of its sums.
bool isThinner(const Node& thin, const Node& deep);

// The nodes that each multiply one of `sources` by the same number, and are all that reads it.
// Empty unless each has one.
std::vector<Node*> scalingsOf(llvm::ArrayRef<Node*> sources, const Readers& readers);
// `joint`, whose parts lie side by side along its last dimension, scaled as `like` scales.
Node* addScaledJoint(LocalGraph& graph, Node* joint, const Node& like);

// Where equally scaled products lie side by side, they write there themselves, and one kernel
// scales all.
void joinScalings(LocalGraph& graph);

}  // namespace partita::backend

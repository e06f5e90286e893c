#pragma once

// A low-rank update of a projection, as an adapter's is, has two thin products and a scaling
// between them. Their time goes into memory and launches, and not into arithmetic.

#include "backend/calls/calls.h"

namespace partita::backend {

// Whether both are matrix products, and `thin` has fewer terms in each of its sums.
bool isThinner(const Node& thin, const Node& deep);

struct Scaling {
  const Node* scale;  // A splat.
  Node* result;       // Of its source's type and shape.
};

// Empty unless each of `sources` is only read to be multiplied, and all by the same number.
std::vector<Scaling> scalingsOf(llvm::ArrayRef<Node*> sources, const Readers& readers);
// `joint`, whose parts lie side by side along its last dimension, scaled as `like` scales.
Node* addScaledJoint(LocalGraph& graph, Node* joint, const Scaling& like);

// Once gradients are joined. Equally scaled products that lie side by side get one kernel, and
// kernels that fill one buffer come before the thin products that read its parts.
void tidyThinGradients(LocalGraph& graph);

}  // namespace partita::backend

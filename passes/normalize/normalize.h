#pragma once

#include "passes/graph_pass.h"

namespace partita::passes {

struct NormalizeOptions {
  DType dtype = DType::F32;
  bool fusedAttention = true;
};

// From an imported graph to the one that is planned.
std::vector<GraphPass> normalizePasses(const NormalizeOptions& options);

}  // namespace partita::passes

#pragma once

#include "ir/pass/guarded_pass.h"

namespace partita::passes {

struct NormalizeOptions {
  DType dtype = DType::F32;
  bool fusedAttention = true;
};

// From an imported graph to the one that is planned.
PassList normalizePasses(const NormalizeOptions& options);
// As `partita-normalize`.
void registerNormalizePasses();

}  // namespace partita::passes

#pragma once

// What cuDNN computes, given only what cuDNN is given.

#include "runtime/devices/cuda/portable/fused_attention.h"

namespace partita::twin {

void attendAsCudnn(const runtime::FusedAttention& fused, const runtime::AttentionOperands& at,
                   float* statistics);
// Throws where cuDNN would give wrong gradients and no error.
void differentiateAsCudnn(const runtime::FusedAttention& fused,
                          const runtime::AttentionBackwardOperands& at, const float* statistics);

}  // namespace partita::twin

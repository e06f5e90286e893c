#pragma once

// The runtime's own kernels for convolutions and pools. None uses atomics.

#include "runtime/core/convolution_calls.h"

namespace partita::runtime {

// Takes any problem, and is slow.
void launchConvolution(const Convolution& problem, const void* a, const void* b, void* out,
                       void* stream);
// out = (accumulates ? out : 0) + in.
void launchWidening(DType type, int64_t count, bool accumulates, const void* in, float* out,
                    void* stream);

// For MaxSpread, `winners` has room for one for each element of `in`.
void launchPool(const Pool& problem, const void* in, const void* compared, int32_t* winners,
                void* out, void* stream);

}  // namespace partita::runtime

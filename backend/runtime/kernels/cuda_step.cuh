#pragma once

// All that a generated CUDA step includes.

#include "backend/runtime/kernels/activations.h"
#include "backend/runtime/kernels/arena.h"
#include "backend/runtime/kernels/attention.cuh"

namespace partita::kernels {

// Through cuDNN if it can, and otherwise through a kernel built for these widths.
template <class T, class Bias, int kKeyWidth, int kValueWidth>
void attend(runtime::Step& step, const runtime::Attention& problem, const T* query, const T* key,
            const T* value, const Bias* bias, T* out) {
  if (step.attention(problem, query, key, value, bias, out)) return;
  launchAttention<T, Bias, kKeyWidth, kValueWidth>(problem, query, key, value, bias, out,
                                                   step.stream());
}

}  // namespace partita::kernels

#pragma once

// All that a generated CUDA step includes.

#include "runtime/core/convolution_calls.h"
#include "runtime/core/expert_calls.h"
#include "runtime/kernels/activations.h"
#include "runtime/kernels/arena.h"
#include "runtime/kernels/attention.cuh"
#include "runtime/kernels/attention_backward.cuh"
#include "runtime/kernels/batch.h"
#include "runtime/kernels/lanes.cuh"
#include "runtime/kernels/paged_attention.cuh"
#include "runtime/kernels/recurrence.cuh"
#include "runtime/kernels/ring_rows.cuh"
#include "runtime/kernels/scattering.cuh"
#include "runtime/kernels/short_attention.cuh"
#include "runtime/kernels/sorting.cuh"

namespace partita::kernels {

// cuDNN gives none. It is a template only so that programs without attention do not build it.
template <class Unused>
__global__ void __launch_bounds__(kAttentionThreads)
    clearRemaindersKernel(float* statistics, int64_t rows) {
  const int64_t row = int64_t{blockIdx.x} * kAttentionThreads + threadIdx.x;
  if (row < rows) statistics[rows + row] = 0;
}

// Unless it is short, through cuDNN if it can, and otherwise through a kernel built for these
// widths. cuDNN takes the lowest finite bias for -infinity, so where the model may have put one
// (kMaySwamp), the kernel goes over the rows that have no other.
template <class T, class Bias, int kKeyWidth, int kValueWidth, bool kMaySwamp = false>
void attend(runtime::Step& step, const runtime::Attention& problem, const T* query, const T* key,
            const T* value, const Bias* bias, T* out) {
  if (launchShortAttention<T, Bias, kKeyWidth, kValueWidth>(problem, query, key, value, bias, out,
                                                            step.stream())) {
    return;
  }
  if (!step.attention(problem, query, key, value, bias, out)) {
    launchAttention<T, Bias, kKeyWidth, kValueWidth>(problem, query, key, value, bias, out,
                                                     step.stream());
    return;
  }
  if (problem.hasRemainders) {
    const int64_t rows = rowCountOf(problem);
    launch(clearRemaindersKernel<T>, (rows + kAttentionThreads - 1) / kAttentionThreads,
           kAttentionThreads, step.stream(), problem.statistics, rows);
  }
  if (kMaySwamp && bias) {
    launchAttention<T, Bias, kKeyWidth, kValueWidth, kMaySwamp>(problem, query, key, value, bias,
                                                                out, step.stream());
  }
}

// Likewise. cuDNN gets a row wrong if a huge finite bias masks all of it, so such rows are hidden
// from it, and the kernels add their share. Where there are none, the kernels return at once.
template <class T, class Bias, int kKeyWidth, int kValueWidth>
void attendBackward(runtime::Step& step, const runtime::Attention& problem, const T* query,
                    const T* key, const T* value, const Bias* bias, const T* out,
                    const T* outGradient, const runtime::AttentionGradientStrides& strides,
                    T* queryGradient, T* keyGradient, T* valueGradient, float* scratch) {
  static_assert(sizeof(QueryTerms) == runtime::kAttentionScratchPerRow * sizeof(float));
  runtime::Attention forLibrary = problem;
  if (bias) {
    const int64_t rows = rowCountOf(problem);
    launch(hideCoarseRowsKernel<T>, (rows + kAttentionThreads - 1) / kAttentionThreads,
           kAttentionThreads, step.stream(), problem, rows, scratch);
    forLibrary.statistics = scratch;
  }
  const bool wasTaken =
      step.attentionBackward(forLibrary, query, key, value, bias, out, outGradient, strides,
                             queryGradient, keyGradient, valueGradient);
  if (wasTaken && !bias) return;
  launchAttentionBackward<kKeyWidth, kValueWidth, T, Bias>(
      {problem, strides, query, key, value, bias, out, outGradient, queryGradient, keyGradient,
       valueGradient, reinterpret_cast<QueryTerms*>(scratch), wasTaken},
      step.stream());
}

}  // namespace partita::kernels

#pragma once

// All that a generated CUDA step includes.

#include "runtime/core/convolution_calls.h"
#include "runtime/core/expert_calls.h"
#include "runtime/kernels/activations.h"
#include "runtime/kernels/arena.h"
#include "runtime/kernels/attention.cuh"
#include "runtime/kernels/attention_backward.cuh"
#include "runtime/kernels/batch.h"
#include "runtime/kernels/few_rows.cuh"
#include "runtime/kernels/lanes.cuh"
#include "runtime/kernels/paged_attention.cuh"
#include "runtime/kernels/recurrence.cuh"
#include "runtime/kernels/ring_rows.cuh"
#include "runtime/kernels/scattering.cuh"
#include "runtime/kernels/short_attention.cuh"
#include "runtime/kernels/sorting.cuh"
#include "runtime/kernels/tiled_attention_backward.cuh"
#include "runtime/kernels/transpose_fp8.cuh"

namespace partita::kernels {

// cuDNN gives none. It is a template only so that programs without attention do not build it.
template <class Unused>
__global__ void __launch_bounds__(kAttentionThreads)
    clearRemaindersKernel(float* statistics, int64_t rows) {
  const int64_t row = int64_t{blockIdx.x} * kAttentionThreads + threadIdx.x;
  if (row < rows) statistics[rows + row] = 0;
}

// The first that takes it of: the short kernel, the tiles, cuDNN, and a kernel in f32 that takes
// everything. cuDNN takes the lowest finite bias for -infinity, and beside such a bias the tiles'
// scores may round otherwise than the gradient's. So where the model may have put one (kMaySwamp),
// the kernel in f32 goes over the rows that have no other.
template <class T, class Bias, int kKeyWidth, int kValueWidth, bool kMaySwamp = false>
void attend(runtime::Step& step, const runtime::Attention& problem, const T* query, const T* key,
            const T* value, const Bias* bias, T* out) {
  if (launchShortAttention<T, Bias, kKeyWidth, kValueWidth>(problem, query, key, value, bias, out,
                                                            step.stream())) {
    return;
  }
  const bool isTiled = launchTiledAttention<T, Bias, kKeyWidth, kValueWidth>(
      problem, query, key, value, bias, out, step.stream());
  if (!isTiled && !step.attention(problem, query, key, value, bias, out)) {
    launchAttention<T, Bias, kKeyWidth, kValueWidth>(problem, query, key, value, bias, out,
                                                     step.stream());
    return;
  }
  if (!isTiled && problem.hasRemainders) {
    const int64_t rows = rowCountOf(problem);
    launch(clearRemaindersKernel<T>, (rows + kAttentionThreads - 1) / kAttentionThreads,
           kAttentionThreads, step.stream(), problem.statistics, rows);
  }
  if (kMaySwamp && bias) {
    launchAttention<T, Bias, kKeyWidth, kValueWidth, kMaySwamp>(problem, query, key, value, bias,
                                                                out, step.stream());
  }
}

// Likewise. The tiles and cuDNN get a row wrong if a huge finite bias masks all of it, so such rows
// are hidden from them, and the kernels in f32 add their share. Where there are none, those return
// at once.
template <class T, class Bias, int kKeyWidth, int kValueWidth>
void attendBackward(runtime::Step& step, const runtime::Attention& problem, const T* query,
                    const T* key, const T* value, const Bias* bias, const T* out,
                    const T* outGradient, const runtime::AttentionGradientStrides& strides,
                    T* queryGradient, T* keyGradient, T* valueGradient, float* scratch) {
  static_assert(sizeof(QueryTerms) == runtime::kAttentionScratchPerRow * sizeof(float));
  AttentionBackward<T, Bias> arguments{
      problem,       strides,     query,         key,
      value,         bias,        out,           outGradient,
      queryGradient, keyGradient, valueGradient, reinterpret_cast<QueryTerms*>(scratch),
      false};
  const auto tryLibrary = [&] {
    runtime::Attention forLibrary = problem;
    if (bias) {
      const int64_t rows = rowCountOf(problem);
      launch(hideCoarseRowsKernel<T>, (rows + kAttentionThreads - 1) / kAttentionThreads,
             kAttentionThreads, step.stream(), problem, rows, scratch);
      forLibrary.statistics = scratch;
    }
    return step.attentionBackward(forLibrary, query, key, value, bias, out, outGradient, strides,
                                  queryGradient, keyGradient, valueGradient);
  };
  const bool wasTaken =
      launchTiledAttentionBackward<kKeyWidth, kValueWidth>(arguments, step.stream()) ||
      tryLibrary();
  if (wasTaken && !bias) return;
  arguments.addsCoarseRows = wasTaken;
  launchAttentionBackward<kKeyWidth, kValueWidth>(arguments, step.stream());
}

}  // namespace partita::kernels

#pragma once

// All that a generated CPU step includes.

#include "runtime/core/convolution_calls.h"
#include "runtime/core/expert_calls.h"
#include "runtime/core/step.h"
#include "runtime/kernels/activations.h"
#include "runtime/kernels/arena.h"
#include "runtime/kernels/cpu.h"
#include "runtime/kernels/cpu_threads.h"
#include "runtime/kernels/paged_attention_cpu.h"
#include "runtime/kernels/ring_rows.h"

namespace partita::kernels {

// OpenMP's own reductions drop NaNs, and do not wrap.
// clang-format off
#pragma omp declare reduction(bySum : int32_t, int64_t : omp_out = Sum{}(omp_out, omp_in)) initializer(omp_priv = 0)
#pragma omp declare reduction(byProduct : float, int32_t, int64_t : omp_out = Product{}(omp_out, omp_in)) initializer(omp_priv = 1)
#pragma omp declare reduction(byMax : float, int32_t, int64_t : omp_out = maximum(omp_out, omp_in)) initializer(omp_priv = omp_orig)
#pragma omp declare reduction(byMin : float, int32_t, int64_t : omp_out = minimum(omp_out, omp_in)) initializer(omp_priv = omp_orig)
// clang-format on

inline void attend(runtime::Step& step, const runtime::Attention& problem, const void* query,
                   const void* key, const void* value, const void* bias, void* out) {
  // The CPU refuses nothing.
  static_cast<void>(step.attention(problem, query, key, value, bias, out));
}

inline void attendBackward(runtime::Step& step, const runtime::Attention& problem,
                           const void* query, const void* key, const void* value, const void* bias,
                           const void* out, const void* outGradient,
                           const runtime::AttentionGradientStrides& strides, void* queryGradient,
                           void* keyGradient, void* valueGradient, float* /*scratch*/) {
  static_cast<void>(step.attentionBackward(problem, query, key, value, bias, out, outGradient,
                                           strides, queryGradient, keyGradient, valueGradient));
}

template <class In, class Addend, class Out>
void combineRows(runtime::Step& /*step*/, const RowCounts& counts, const RowsAt<In>& in,
                 const RowsAt<Addend>& addend, const RowsAt<Out>& out) {
  for (int64_t index = 0; index < counts.rows(); ++index) {
    const CombinedRow<In, Addend, Out> row(counts, index, in, addend, out);
    row.storeStatistic();
    if (!row.result) continue;
    for (int64_t column = 0; column < counts.width; ++column) row.combineAt(column);
  }
}

}  // namespace partita::kernels

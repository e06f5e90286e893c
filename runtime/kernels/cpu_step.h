#pragma once

// All that a generated CPU step includes.

#include "runtime/core/convolution_calls.h"
#include "runtime/core/expert_calls.h"
#include "runtime/core/ports.h"
#include "runtime/core/step.h"
#include "runtime/kernels/activations.h"
#include "runtime/kernels/arena.h"
#include "runtime/kernels/cpu.h"
#include "runtime/kernels/cpu_threads.h"
#include "runtime/kernels/paged_attention_cpu.h"
#include "runtime/kernels/recurrence_cpu.h"
#include "runtime/kernels/ring_rows.h"
#include "runtime/kernels/scattering.h"
#include "runtime/kernels/sorting.h"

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

inline void sortRows(runtime::Step& /*step*/, const Sorting& problem, const void* in, int64_t* out,
                     int32_t* scratch) {
  sortOnCpu(problem, in, out, scratch);
}

// A thread owns some of the entries' columns.
template <class Combine, class T, class Out>
void scatter(runtime::Step& /*step*/, const Scattering& p, const T* updates, const int64_t* indices,
             Out* out) {
  const int64_t width = p.width;
  inParallel(p.batch * width * p.rows, 1, [=](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at) out[at] = identityFor<Combine, Out>();
  });
  inParallel(p.batch * width, 3 * p.lookups, [=](int64_t begin, int64_t end) {
    for (int64_t first = 0; begin < end; begin = first + width) {
      first = begin - begin % width;
      scatterInOrder<Combine>(p, first / width, begin - first, minimum(end - first, width), updates,
                              indices, out);
    }
  });
}

}  // namespace partita::kernels

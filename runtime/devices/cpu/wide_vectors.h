#pragma once

// The prebuilt runtime must load on any processor. A function with this mark is also built for wide
// vectors, with whatever it inlines, and the loader picks one. It cannot be a template.
#ifdef __x86_64__
#define PARTITA_WIDE_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define PARTITA_WIDE_VECTORS
#endif

// Before a loop that is often short, so that its last turns are a masked vector and not a scalar
// each. The second is for a loop that adds to a float `sum`.
#ifdef __clang__
#define PARTITA_MASKED_TAIL \
  _Pragma("clang loop vectorize(enable) vectorize_predicate(enable) interleave_count(1)")
#define PARTITA_MASKED_SUM PARTITA_MASKED_TAIL
#else
#define PARTITA_MASKED_TAIL
#define PARTITA_MASKED_SUM _Pragma("omp simd reduction(+ : sum)")
#endif

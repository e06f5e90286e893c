#pragma once

// The prebuilt runtime must load on any processor. A function with this mark is also built for wide
// vectors, with whatever it inlines, and the loader picks one. It cannot be a template.
#if defined(__x86_64__) && __clang_major__ >= 19
// The second adds fused multiplication to the third. GCC would inline nothing into it.
#define PARTITA_WIDE_VECTORS \
  __attribute__((target_clones("avx512f", "arch=x86-64-v3", "avx2", "default")))
#elif defined(__x86_64__)
#define PARTITA_WIDE_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define PARTITA_WIDE_VECTORS
#endif

#pragma once

// The prebuilt runtime must load on any processor. A function with this mark is also built for wide
// vectors, with whatever it inlines, and the loader picks one. It cannot be a template.
#ifdef __x86_64__
#define PARTITA_WIDE_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define PARTITA_WIDE_VECTORS
#endif

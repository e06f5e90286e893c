#pragma once

// A maker is a generated kernel that another kernel's block runs for itself. All the block's
// threads call `maker(out, begin, end)`, which writes those elements of its dense result. Before
// earlier kernels have ended they may call `prepare`, which prefetches its small operands of fixed
// size, such as a norm's weights.

#include <type_traits>

#include "runtime/kernels/cuda.cuh"

// Without tensor cores nothing calls the makers, which nvcc would warn of.
#ifdef __CUDACC__
#pragma nv_diag_suppress declared_but_not_referenced
#endif

namespace partita::kernels {

// In the place of a maker, for an operand that is in memory already.
struct Stored {
  __device__ __forceinline__ void prepare() const {}
};

template <class Maker>
constexpr bool kMakes = !std::is_same_v<Maker, Stored>;

// Into the L2 cache, by a block.
template <class T>
__device__ __forceinline__ void prefetchArray(const T* array, unsigned count) {
  constexpr unsigned kAtOnce = 64 / sizeof(T);
  for (unsigned at = threadIdx.x * kAtOnce; at < count; at += blockDim.x * kAtOnce)
    prefetch(array + at);
}

}  // namespace partita::kernels

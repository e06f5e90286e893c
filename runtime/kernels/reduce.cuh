#pragma once

// Reductions and scans across threads, in a fixed order, for float, int32_t and int64_t.

#include "runtime/kernels/cuda.cuh"

namespace partita::kernels {

// Gives each of a row's kThreads threads the result. Up to a warp, a block may hold several rows,
// and whole warps must call this. Above that, the row is the whole block.
template <int kThreads, class T, class Combine>
__device__ __forceinline__ T rowReduce(T value, Combine combine) {
  if constexpr (kThreads <= kWarpSize) {
    static_assert(kWarpSize % kThreads == 0);
#pragma unroll
    for (int distance = kThreads / 2; distance > 0; distance /= 2) {
      value = combine(value, shuffleXor(value, distance));
    }
  } else {
    static_assert(kThreads % kWarpSize == 0 && kThreads <= 1024);
    constexpr int kWarps = kThreads / kWarpSize;
    __shared__ T partials[kWarps];
    value = rowReduce<kWarpSize>(value, combine);
    if (threadIdx.x % kWarpSize == 0) partials[threadIdx.x / kWarpSize] = value;
    blockBarrier();
    value = partials[0];
#pragma unroll
    for (int warp = 1; warp < kWarps; ++warp) value = combine(value, partials[warp]);
    // The next call overwrites the partials.
    blockBarrier();
  }
  return value;
}

// A block's threads form a table that is kAcross wide, which is at most a warp. Its first kAcross
// threads get their columns' results, lane by lane. A kernel may call this once.
template <int kAcross, int kThreads, class T, int N, class Combine>
__device__ __forceinline__ Vector<T, N> columnReduce(Vector<T, N> values, Combine combine) {
  static_assert(kWarpSize % kAcross == 0 && kThreads % kWarpSize == 0);
  constexpr int kWarps = kThreads / kWarpSize;
  __shared__ T partials[kWarps][N][kAcross];
  const int thread = static_cast<int>(threadIdx.x);
#pragma unroll
  for (int i = 0; i < N; ++i) {
#pragma unroll
    for (int distance = kWarpSize / 2; distance >= kAcross; distance /= 2) {
      values[i] = combine(values[i], shuffleXor(values[i], distance));
    }
    if (thread % kWarpSize < kAcross)
      partials[thread / kWarpSize][i][thread % kWarpSize] = values[i];
  }
  blockBarrier();
  if (thread >= kAcross) return values;
#pragma unroll
  for (int i = 0; i < N; ++i) {
#pragma unroll
    for (int warp = 1; warp < kWarps; ++warp)
      values[i] = combine(values[i], partials[warp][i][thread]);
  }
  return values;
}

// The sum over this lane and those before it.
template <class T>
__device__ __forceinline__ T warpInclusiveSum(T value) {
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const T earlier = shuffleUp(value, distance);
    if (lane >= distance) value = Sum{}(earlier, value);
  }
  return value;
}

template <class T>
__device__ __forceinline__ T warpBroadcast(T value, int lane) {
  return shuffle(value, lane);
}

}  // namespace partita::kernels

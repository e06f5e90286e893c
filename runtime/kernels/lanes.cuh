#pragma once

// What generated kernels do with the lanes of a vector.

#include "runtime/kernels/cuda.cuh"

namespace partita::kernels {

template <int N, class T>
__device__ __forceinline__ Vector<T, N> filledVector(T value) {
  Vector<T, N> vector;
#pragma unroll
  for (int lane = 0; lane < N; ++lane) vector[lane] = value;
  return vector;
}

// Stores the first `count` lanes, or all if there are fewer.
template <class T, int N, class Count>
__device__ __forceinline__ void storeLanes(T* address, const Vector<T, N>& vector, Count count) {
  if (count >= N) {
    storeVector(address, vector);
    return;
  }
#pragma unroll
  for (int lane = 0; lane < N - 1; ++lane) {
    if (lane < count) address[lane] = vector[lane];
  }
}

}  // namespace partita::kernels

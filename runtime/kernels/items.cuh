#pragma once

// Kernels with a thread for each item. The last block's spare threads get items past the end.

#include "runtime/kernels/cuda.cuh"

namespace partita::kernels {

constexpr int kItemThreads = 256;

__device__ __forceinline__ int64_t ownItem() {
  return int64_t{blockIdx.x} * kItemThreads + threadIdx.x;
}

template <class Kernel, class... Arguments>
void launchForItems(Kernel kernel, int64_t items, void* stream, const Arguments&... arguments) {
  launch(kernel, (items + kItemThreads - 1) / kItemThreads, kItemThreads, stream, arguments...);
}

}  // namespace partita::kernels

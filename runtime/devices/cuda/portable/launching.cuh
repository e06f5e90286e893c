#pragma once

// What the runtime's own kernels share.

#include "base/layout/dtype.h"
#include "base/layout/shape.h"
#include "base/support/error.h"
#include "runtime/kernels/cuda.cuh"

namespace partita::runtime {

constexpr int kThreads = 256;

// Enough to fill a GPU; the kernels loop over the rest.
inline int64_t blocksFor(int64_t items) {
  constexpr int64_t kMostBlocks = 2048;
  return kernels::minimum(ceilDiv(items, kThreads), kMostBlocks);
}

__device__ __forceinline__ int64_t firstItem() {
  return int64_t{blockIdx.x} * kThreads + threadIdx.x;
}
__device__ __forceinline__ int64_t itemStride() { return int64_t{gridDim.x} * kThreads; }

// Calls `visit` with a value of the kernels' type.
template <class Visitor>
void visitFloatType(DType type, const Visitor& visit) {
  if (type == DType::F32) {
    visit(float{});
  } else if (type == DType::BF16) {
    visit(kernels::bf16{});
  } else if (type == DType::F16) {
    visit(kernels::f16{});
  } else {
    fail("a kernel for f32, bf16 or f16 was given ", nameOf(type));
  }
}

}  // namespace partita::runtime

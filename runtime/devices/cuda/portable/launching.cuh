#pragma once

// What the runtime's own kernels share.

#include <initializer_list>

#include "base/layout/dtype.h"
#include "base/layout/shape.h"
#include "base/support/error.h"
#include "runtime/kernels/cuda.cuh"

namespace partita::runtime {

constexpr int kThreads = 256, kWarps = kThreads / kernels::kWarpSize;
constexpr int kVectorBytes = 16;

// Enough to fill a GPU; the kernels loop over the rest.
inline int64_t blocksFor(int64_t items) {
  constexpr int64_t kMostBlocks = 2048;
  return kernels::minimum(ceilDiv(items, kThreads), kMostBlocks);
}

__device__ __forceinline__ int64_t firstItem() {
  return int64_t{blockIdx.x} * kThreads + threadIdx.x;
}
__device__ __forceinline__ int64_t itemStride() { return int64_t{gridDim.x} * kThreads; }

// Whether all these addresses and counts of bytes allow the widest accesses.
template <class... Counts>
bool suitsVectors(std::initializer_list<const void*> addresses, Counts... bytes) {
  uintptr_t bits = (uintptr_t{0} | ... | static_cast<uintptr_t>(bytes));
  for (const void* address : addresses) bits |= reinterpret_cast<uintptr_t>(address);
  return bits % kVectorBytes == 0;
}

template <class T, int kLanes>
__device__ __forceinline__ void addTo(kernels::Vector<float, kLanes>& sums,
                                      const kernels::Vector<T, kLanes>& part) {
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) sums[lane] += static_cast<float>(part[lane]);
}

// `type` is one of FP8's two.
__device__ __forceinline__ float valueOfCode(DType type, uint8_t code) {
  return type == DType::F8E4M3 ? static_cast<float>(__builtin_bit_cast(Float8E4M3, code))
                               : static_cast<float>(__builtin_bit_cast(Float8E5M2, code));
}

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

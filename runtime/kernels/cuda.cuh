#pragma once

// The only way in which kernels reach the hardware. The tests replace this header with a twin that
// runs the same kernels on the CPU, so whatever is added here must be added there.

#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>

#include "runtime/kernels/grid.h"
#include "runtime/kernels/math.h"
#include "runtime/kernels/vector.h"

namespace partita::kernels {

constexpr int kWarpSize = 32;

// Storage types with the conversions of base/tensors/half.h and no others. CUDA's own also convert
// implicitly, which the twin could not follow.
struct bf16 {
  uint16_t bits;

  bf16() = default;
  __device__ __forceinline__ explicit bf16(float value) {
#if __CUDA_ARCH__ >= 800
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %1;" : "=r"(pair) : "f"(value));
    bits = static_cast<uint16_t>(pair);
#else
    const uint32_t word = __float_as_uint(value);
    bits = value != value ? 0x7fc0U : (word + 0x7fffU + (word >> 16 & 1U)) >> 16;
#endif
  }
  __device__ __forceinline__ explicit operator float() const {
    return __uint_as_float(static_cast<uint32_t>(bits) << 16);
  }
};

struct f16 {
  uint16_t bits;

  f16() = default;
  __device__ __forceinline__ explicit f16(float value) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  }
  __device__ __forceinline__ explicit operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};

// Moving these, and not the elements, is what makes the compiler emit one wide access.
template <size_t kBytes>
using AccessWord = std::conditional_t<
    kBytes == 16, uint4,
    std::conditional_t<kBytes == 8, uint2,
                       std::conditional_t<kBytes == 4, uint32_t,
                                          std::conditional_t<kBytes == 2, uint16_t, uint8_t>>>>;

// In both, the address must be aligned as the vector is.
template <int N, class T>
__device__ __forceinline__ Vector<T, N> loadVector(const T* address) {
  using Word = AccessWord<alignof(Vector<T, N>)>;
  constexpr int kWords = sizeof(T) * N / sizeof(Word);
  Word words[kWords];
#pragma unroll
  for (int i = 0; i < kWords; ++i) words[i] = reinterpret_cast<const Word*>(address)[i];
  Vector<T, N> vector;
  memcpy(&vector, words, sizeof(vector));
  return vector;
}

template <class T, int N>
__device__ __forceinline__ void storeVector(T* address, const Vector<T, N>& vector) {
  using Word = AccessWord<alignof(Vector<T, N>)>;
  constexpr int kWords = sizeof(T) * N / sizeof(Word);
  Word words[kWords];
  memcpy(words, &vector, sizeof(vector));
#pragma unroll
  for (int i = 0; i < kWords; ++i) reinterpret_cast<Word*>(address)[i] = words[i];
}

// All 32 lanes of a warp must reach a shuffle together.
template <class T>
__device__ __forceinline__ T shuffle(T value, int lane) {
  return __shfl_sync(0xffffffffU, value, lane);
}

template <class T>
__device__ __forceinline__ T shuffleXor(T value, int laneMask) {
  return __shfl_xor_sync(0xffffffffU, value, laneMask);
}

// The first `distance` lanes keep their own value.
template <class T>
__device__ __forceinline__ T shuffleUp(T value, int distance) {
  return __shfl_up_sync(0xffffffffU, value, distance);
}

// These three take integers of 32 or 64 bits; CUDA spells the latter `long long`.
template <class T>
__device__ __forceinline__ void addAtomically(T* target, T value) {
  using Word = std::conditional_t<sizeof(T) == 8, unsigned long long, T>;
  atomicAdd(reinterpret_cast<Word*>(target), static_cast<Word>(value));
}

template <class T>
__device__ __forceinline__ void raiseAtomically(T* target, T value) {
  using Word = std::conditional_t<std::is_same_v<T, int64_t>, long long, T>;
  atomicMax(reinterpret_cast<Word*>(target), static_cast<Word>(value));
}

template <class T>
__device__ __forceinline__ void lowerAtomically(T* target, T value) {
  using Word = std::conditional_t<std::is_same_v<T, int64_t>, long long, T>;
  atomicMin(reinterpret_cast<Word*>(target), static_cast<Word>(value));
}

__device__ __forceinline__ void blockBarrier() { __syncthreads(); }

__device__ __forceinline__ void warpBarrier() { __syncwarp(); }

// Every thread of a kernel that is launched early must call this, and before it touches any memory
// that the step writes.
__device__ __forceinline__ void awaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" : : : "memory");
#endif
}

// Otherwise an early launch comes when this kernel's blocks have ended.
__device__ __forceinline__ void letNextKernelStart() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The bytes that its Grid asks for.
__device__ __forceinline__ uint8_t* sizedSharedMemory() {
  extern __shared__ __align__(128) uint8_t sizedBytes[];
  return sizedBytes;
}

__device__ __forceinline__ int64_t clockNanoseconds() {
  int64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__device__ __forceinline__ void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

// Starts to copy 16 aligned bytes into shared memory. They are there for the block after
// `awaitCopies` and a barrier.
__device__ __forceinline__ void copyToShared(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
  const auto target = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" : : "r"(target), "l"(from) : "memory");
#else
  *static_cast<uint4*>(to) = *static_cast<const uint4*>(from);
#endif
}

__device__ __forceinline__ void awaitCopies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" : : : "memory");
#endif
}

// A thread's copies since the last call become a group, which may be empty.
__device__ __forceinline__ void closeCopyGroup() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" : : : "memory");
#endif
}

template <int kNewest>
__device__ __forceinline__ void awaitCopyGroupsBut() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" : : "n"(kNewest) : "memory");
#endif
}

// The oldest GPU that this is built for. The list is ascending.
constexpr int kBuiltArchitectures[] = {__CUDA_ARCH_LIST__};
constexpr int kOldestArchitecture = kBuiltArchitectures[0];

// These two are defined by the runtime, and throw partita::Error.
void launchKernel(const void* kernel, const Grid& grid, void* stream, void** arguments);
int multiprocessorCount();

// Casts the arguments to the kernel's parameter types. An empty grid launches nothing.
template <class... Parameters, class... Arguments>
void launchGrid(void (*kernel)(Parameters...), const Grid& grid, void* stream,
                const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  [&](Parameters... converted) {
    void* addresses[] = {&converted..., nullptr};
    launchKernel(reinterpret_cast<const void*>(kernel), grid, stream, addresses);
  }(static_cast<Parameters>(arguments)...);
}

}  // namespace partita::kernels

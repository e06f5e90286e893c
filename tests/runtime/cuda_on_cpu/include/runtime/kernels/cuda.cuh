#pragma once

// The twin of runtime/kernels/cuda.cuh. With this folder first on the include path, a C++
// compiler builds CUDA kernels, and `launch` runs their threads as fibers.

#include <cstdint>
#include <cstring>
#include <ctime>

#include "runtime/kernels/cpu.h"
#include "runtime/kernels/grid.h"
#include "runtime/kernels/vector.h"
#include "tests/runtime/cuda_on_cpu/fibers.h"

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names.
#define __global__
#define __host__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static  // Blocks run one at a time.
// NOLINTEND(bugprone-reserved-identifier)

using partita::twin::blockDim;
using partita::twin::blockIdx;
using partita::twin::gridDim;
using partita::twin::threadIdx;

// Device code has this; the C library does not.
inline float rsqrtf(float x) { return 1.0F / sqrtf(x); }

namespace partita::kernels {

constexpr int kWarpSize = twin::kWarpSize;

template <int N, class T>
Vector<T, N> loadVector(const T* address) {
  twin::checkAlignment(address, alignof(Vector<T, N>));
  Vector<T, N> vector;
  std::memcpy(&vector, address, sizeof(vector));
  return vector;
}

template <class T, int N>
void storeVector(T* address, const Vector<T, N>& vector) {
  twin::checkAlignment(address, alignof(Vector<T, N>));
  std::memcpy(address, &vector, sizeof(vector));
}

template <class T>
T shuffle(T value, int lane, int line = __builtin_LINE()) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= sizeof(uint64_t));
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = twin::exchangeInWarp(bits, lane & (kWarpSize - 1), line);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

template <class T>
T shuffleXor(T value, int laneMask, int line = __builtin_LINE()) {
  return shuffle(value, static_cast<int>(threadIdx.x) ^ laneMask, line);
}

template <class T>
T shuffleUp(T value, int distance, int line = __builtin_LINE()) {
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  return shuffle(value, lane >= distance ? lane - distance : lane, line);
}

// Threads run one at a time. The target may be a float that is read as an integer.
template <class Combine, class T>
void combineInPlace(T* target, T value) {
  T held;
  std::memcpy(&held, target, sizeof(T));
  held = Combine{}(held, value);
  std::memcpy(target, &held, sizeof(T));
}

template <class T>
void addAtomically(T* target, T value) {
  combineInPlace<Sum>(target, value);
}

template <class T>
void raiseAtomically(T* target, T value) {
  combineInPlace<Max>(target, value);
}

template <class T>
void lowerAtomically(T* target, T value) {
  combineInPlace<Min>(target, value);
}

inline void blockBarrier(int line = __builtin_LINE()) { twin::waitForBlock(line); }

inline void warpBarrier(int line = __builtin_LINE()) { twin::exchangeInWarp(0, 0, line); }

inline void awaitEarlierKernels() { twin::noteWaitForEarlierKernels(); }
inline void letNextKernelStart() {}

inline uint8_t* sizedSharedMemory() { return twin::sizedSharedMemory(); }

inline void prefetch(const void* /*address*/) {}

inline void copyToShared(void* to, const void* from) { twin::startCopy(to, from); }
inline void closeCopyGroup() { twin::closeCopyGroup(); }

template <int kNewest>
void awaitCopyGroupsBut() {
  twin::finishCopyGroupsBut(kNewest);
}

inline void awaitCopies() {
  closeCopyGroup();
  awaitCopyGroupsBut<0>();
}

inline int64_t clockNanoseconds() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

// So few that blocks loop even over small problems. The mock GPU also links the real function.
inline namespace of_twin {
inline int multiprocessorCount() { return 2; }
}  // namespace of_twin

template <class... Parameters, class... Arguments>
void launchGrid(void (*kernel)(Parameters...), const Grid& grid, void* /*stream*/,
                const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  auto body = [&] { kernel(static_cast<Parameters>(arguments)...); };
  twin::runGrid(grid, [](void* closure) { (*static_cast<decltype(body)*>(closure))(); }, &body);
}

}  // namespace partita::kernels

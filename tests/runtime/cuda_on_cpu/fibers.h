#pragma once

// Runs a CUDA grid on one CPU thread. A warp runs as far as it can before the next one starts, so
// a missing barrier shows as a wrong result in at least one of the two orders.

#include <cstddef>
#include <cstdint>

#include "runtime/kernels/grid.h"

namespace partita::twin {

constexpr int kWarpSize = 32;

struct Coordinate {
  unsigned x = 0;
};
inline Coordinate threadIdx, blockIdx, blockDim, gridDim;

// Blocks, warps and lanes run last to first if PARTITA_TWIN_ORDER is "reverse". Throws
// partita::Error for what would fault, hang or be undefined on a GPU.
void runGrid(const kernels::Grid& launched, void (*body)(void*), void* closure);

// These are called from kernels. Threads that wait together must do so on the same source line.
uint64_t exchangeInWarp(uint64_t value, int sourceLane, int line);
void waitForBlock(int line);
void reportMisalignment(size_t alignment);
void noteWaitForEarlierKernels();
// It starts full of NaN.
uint8_t* sizedSharedMemory();
// A copy of 16 bytes arrives as late as it may, and its place holds NaN until then.
void startCopy(void* to, const void* from);
void closeCopyGroup();
void finishCopyGroupsBut(int newest);

inline void checkAlignment(const void* address, size_t alignment) {
  if (reinterpret_cast<uintptr_t>(address) % alignment != 0) reportMisalignment(alignment);
}

}  // namespace partita::twin

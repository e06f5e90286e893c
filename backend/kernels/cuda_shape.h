#pragma once

#include "backend/kernels/kernel.h"

namespace partita::backend {

constexpr int kWarpThreads = 32;

// How a kernel's rows and columns are spread over threads.
struct CudaShape {
  // Neighbouring columns that a thread handles, and loads or stores, at once.
  int lanes = 1;
  // Whether a row's last vector may reach past its end. Such lanes are loaded, which stays within
  // the buffer's alignment, but neither computed nor stored.
  bool hasTail = false;
  int blockThreads = 256;
  int rowThreads = 0;  // 0 if no value depends on another column: a thread then has one vector.
  int64_t steps = 1;   // The most vectors of a row that one thread handles.
  bool keeps = false;  // Whether they stay in registers from pass to pass.
  bool hasWideOffsets = false;
};

// For any kernel but the first stage of a split reduction.
CudaShape chooseCudaShape(const Kernel& kernel);
// For a kernel that a block of another runs, with all its threads.
CudaShape chooseMakerShape(const Kernel& kernel, int threads);
// For a kernel with column sums, unless its threads have too few registers for them.
std::optional<CudaShape> chooseStripShape(const Kernel& kernel);
// Sets only the lanes and the tail.
CudaShape chooseLanes(const Kernel& kernel);
bool needsWideOffsets(const Kernel& kernel);
// Grows the last loop to whole vectors.
std::vector<Loop> paddedLoops(std::vector<Loop> loops, const CudaShape& shape);

// Whether a load or a store can move `lanes` elements in one aligned access.
bool isVectorAccess(const Kernel& kernel, const Instruction& instruction, int lanes);

// Pairs of parameters, one after another: a result, and an operand whose memory it may take.
std::vector<int> findOverwrites(const Kernel& kernel);

}  // namespace partita::backend

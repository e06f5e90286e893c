#pragma once

// What the compiler knows of the kernel in few_rows.cuh.

#include <cstdint>

namespace partita::kernels {

constexpr int kFewRowsThreads = 256;
// The reduced size must be a multiple of this.
constexpr int kFewRowsRun = 32;
// The most that a block keeps of its rows in shared memory. A run of padding follows each.
constexpr int64_t kMostStagedElements = 16384 + 2 * kFewRowsRun;

constexpr bool stagesRows(int64_t rows, int64_t k) {
  return rows * (k + kFewRowsRun) <= kMostStagedElements;
}

// Every block would make every row, one after another. For more, a launch of its own is quicker.
constexpr bool makesOwnRows(int64_t rows, int64_t k) { return rows <= 2 && stagesRows(rows, k); }

}  // namespace partita::kernels

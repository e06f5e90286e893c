#pragma once

// How a loop is shared among a rank's threads.

#include <cstdint>

namespace partita::kernels {

// Simple operations on floats in memory. Fewer take no longer than waking a thread.
constexpr int64_t kLeastSharedCost = 1 << 15;

using RangeWork = void (*)(const void* context, int64_t begin, int64_t end);

// Defined by the CPU runtime.
void shareRange(int64_t count, int64_t costOfEach, RangeWork work, const void* context);

// Calls work(begin, end), which may not throw, on ranges that together make [0, count). If that is
// worth it, each thread takes one. `costOfEach` counts about as many as an item loads and stores.
template <class Work>
void inParallel(int64_t count, int64_t costOfEach, const Work& work) {
  const RangeWork call = [](const void* context, int64_t begin, int64_t end)
                             __attribute__((flatten)) {
                               // What an inlined copy has captured can stay in registers, whatever
                               // the work stores. Otherwise GCC does not vectorise a loop that
                               // sums.
                               const Work own = *static_cast<const Work*>(context);
                               own(begin, end);
                             };
  shareRange(count, costOfEach, call, &work);
}

}  // namespace partita::kernels

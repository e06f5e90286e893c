#pragma once

#include <cstdint>
#include <functional>

namespace partita::runtime {

// How many threads are worth waking for so many multiplications.
int threadsFor(double multiplies);

// Calls `work`, which may not throw, for each item below `count`, in order as threads come free. If
// there are several, each call of BLAS meanwhile keeps to its caller's thread. The scratch is that
// thread's, and holds kScratchFloats.
void shareOut(int threads, int64_t count,
              const std::function<void(int64_t item, float* scratch)>& work);

}  // namespace partita::runtime

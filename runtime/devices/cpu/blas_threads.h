#pragma once

#include <functional>

namespace partita::runtime {

// How many threads `onBlasThreads` can run at once.
int countBlasThreads();

// Calls `work`, which may not throw, with each number below `threads` on a thread of its own. If
// there are several, each call of BLAS meanwhile keeps to its caller's thread.
void onBlasThreads(int threads, const std::function<void(int thread)>& work);

}  // namespace partita::runtime

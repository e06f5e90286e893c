#pragma once

// A rank has one pool of threads: OpenMP's, which oneDNN uses too. Two pools would spin against
// each other.

#include <cstdint>
#include <functional>

#include "runtime/core/ranks.h"
#include "runtime/kernels/cpu_threads.h"

namespace partita::runtime {

// What the environment asks for, or else this rank's share of the cores. Collective.
int threadsOfRank(const Ranks& ranks);

// While it lives, the work that the calling thread starts has so many threads. Others in the
// process, such as PyTorch, find OpenMP's count as they left it.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads);
  ~ThreadLimit();
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;

 private:
  int previous_;
};

// Either 1 or all that the caller has, if so many multiplications are worth waking them. Within
// work that is already shared it is 1.
int threadsFor(double multiplies);

// Calls work(thread, count), which may not throw, on each of `count` threads: on all, unless
// `threads` is 1.
void onThreads(int threads, const std::function<void(int thread, int count)>& work);

// Calls `work`, which may not throw, for each item below `count`, in order as threads come free.
// Whatever `work` calls keeps to its thread. The scratch is that thread's, and holds
// kScratchFloats.
void shareOut(int threads, int64_t count,
              const std::function<void(int64_t item, float* scratch)>& work);

}  // namespace partita::runtime

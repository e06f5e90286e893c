// The work goes to OpenBLAS's own threads. They spin for long after each product, and so would take
// up to half the time from any others.

#include "runtime/devices/cpu/blas_threads.h"

#include <cblas.h>

#include <atomic>
#include <memory>

#include "runtime/devices/cpu/blas.h"

// Calls function(arguments + i * stride) on each of its threads. Only OpenBLAS's builds for
// pthreads have it.
extern "C" __attribute__((weak)) int gotoblas_pthread(int threads, void* function, void* arguments,
                                                      int stride);

namespace partita::runtime {
namespace {

struct Queue {
  const std::function<void(int64_t, float*)>& work;
  int64_t count = 0;
  std::atomic<int64_t> next = 0;
};

void drain(void* shared) {
  thread_local const auto scratch = std::make_unique_for_overwrite<float[]>(kScratchFloats);
  Queue& queue = *static_cast<Queue*>(shared);
  for (int64_t item = queue.next++; item < queue.count; item = queue.next++)
    queue.work(item, scratch.get());
}

}  // namespace

int threadsFor(double multiplies) {
  // Less takes no longer than waking a thread.
  constexpr double kLeastShared = 1 << 18;
  return gotoblas_pthread && multiplies >= kLeastShared ? openblas_get_num_threads() : 1;
}

void shareOut(int threads, int64_t count, const std::function<void(int64_t, float*)>& work) {
  Queue queue{work, count};
  if (threads == 1 || count < 2) return drain(&queue);
  const int all = openblas_get_num_threads();
  openblas_set_num_threads(1);
  gotoblas_pthread(threads, reinterpret_cast<void*>(drain), &queue, 0);
  openblas_set_num_threads(all);
}

}  // namespace partita::runtime

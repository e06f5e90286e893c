// The work goes to OpenBLAS's own threads. They spin for long after each product, and so would take
// up to half the time from any others.

#include "runtime/devices/cpu/blas_threads.h"

#include <cblas.h>

#include <vector>

// Calls function(arguments + i * stride) on each of its threads. Only OpenBLAS's builds for
// pthreads have it.
extern "C" __attribute__((weak)) int gotoblas_pthread(int threads, void* function, void* arguments,
                                                      int stride);

namespace partita::runtime {
namespace {

struct Call {
  const std::function<void(int)>* work;
  int thread;
};

void make(void* call) { (*static_cast<Call*>(call)->work)(static_cast<Call*>(call)->thread); }

}  // namespace

int countBlasThreads() { return gotoblas_pthread ? openblas_get_num_threads() : 1; }

void onBlasThreads(int threads, const std::function<void(int)>& work) {
  if (threads == 1) return work(0);
  std::vector<Call> calls(threads);
  for (int thread = 0; thread < threads; ++thread) calls[thread] = {&work, thread};
  const int all = openblas_get_num_threads();
  openblas_set_num_threads(1);
  gotoblas_pthread(threads, reinterpret_cast<void*>(make), calls.data(), sizeof(Call));
  if (all > 1) openblas_set_num_threads(all);
}

}  // namespace partita::runtime

#include "runtime/devices/cpu/threads.h"

#include <sched.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <memory>

#include "runtime/devices/cpu/blas.h"

// GCC's runtime, which LLVM's also stands in for. It is called by name because clang compiles
// `#pragma omp parallel` only for its own, while oneDNN and PyTorch come linked with GCC's.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
void GOMP_parallel(void (*work)(void*), void* context, unsigned threads, unsigned flags);
int omp_get_max_threads();
int omp_get_num_threads();
int omp_get_thread_num();
int omp_in_parallel();
void omp_set_num_threads(int threads);
}
// NOLINTEND(readability-identifier-naming)

namespace partita::runtime {
namespace {

// A container may see many cores and yet be allowed the time of only a few.
int limitToQuota(int cores) {
  int64_t quota = 0, period = 0;
  std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period;
  return quota > 0 && period > 0 ? std::min<int64_t>(cores, ceilDiv(quota, period)) : cores;
}

// A host's ranks may be bound to their own cores or share them all.
int shareOfCores(const Ranks& ranks) {
  cpu_set_t mine = {}, all = {};
  sched_getaffinity(0, sizeof(mine), &mine);
  const std::vector<std::byte> masks = ranks.gatherOnHost(&mine, sizeof(mine));
  for (size_t at = 0; at < masks.size(); at += sizeof(cpu_set_t)) {
    cpu_set_t theirs;
    std::memcpy(&theirs, &masks[at], sizeof(theirs));
    CPU_OR(&all, &all, &theirs);
  }
  const int share = limitToQuota(CPU_COUNT(&all)) / ranks.countOnHost();
  return std::max(1, std::min(share, CPU_COUNT(&mine)));
}

int availableThreads() { return omp_in_parallel() ? 1 : omp_get_max_threads(); }

// Always all of them: the pool ends the threads that a team leaves out.
template <class Work>
void onAllThreads(Work work) {
  GOMP_parallel([](void* context) { (*static_cast<Work*>(context))(); }, &work, 0, 0);
}

}  // namespace

int threadsOfRank(const Ranks& ranks) {
  const int share = shareOfCores(ranks);
  for (const char* name : {"OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"}) {
    constexpr int64_t kMostThreads = CPU_SETSIZE;
    const char* text = std::getenv(name);
    const int64_t asked = text ? std::strtoll(text, nullptr, 10) : 0;
    if (asked > 0) return static_cast<int>(std::min(asked, kMostThreads));
  }
  return share;
}

ThreadLimit::ThreadLimit(int threads) : previous_(omp_get_max_threads()) {
  omp_set_num_threads(threads);
}

ThreadLimit::~ThreadLimit() { omp_set_num_threads(previous_); }

int threadsFor(double multiplies) {
  // Less takes no longer than waking a thread.
  constexpr double kLeastShared = 1 << 18;
  return multiplies >= kLeastShared ? availableThreads() : 1;
}

void onThreads(int threads, const std::function<void(int, int)>& work) {
  if (threads == 1) return work(0, 1);
  onAllThreads([&] { work(omp_get_thread_num(), omp_get_num_threads()); });
}

void shareOut(int threads, int64_t count, const std::function<void(int64_t, float*)>& work) {
  std::atomic<int64_t> next = 0;
  const auto drain = [&] {
    thread_local const auto scratch = std::make_unique_for_overwrite<float[]>(kScratchFloats);
    for (int64_t item = next++; item < count; item = next++) work(item, scratch.get());
  };
  if (threads > 1 && count > 1) return onAllThreads(drain);
  const ThreadLimit alone(1);
  drain();
}

}  // namespace partita::runtime

void partita::kernels::shareRange(int64_t count, int64_t costOfEach, RangeWork work,
                                  const void* context) {
  // Many threads take longer to gather.
  constexpr int64_t kLeastCostOfThread = 1 << 12;
  const int64_t cost = count * costOfEach;
  const int available = count > 1 && cost >= kLeastSharedCost ? runtime::availableThreads() : 1;
  if (available == 1 || cost < available * kLeastCostOfThread) return work(context, 0, count);
  // Equal ranges in the threads' order, so that a thread finds in its cache what it last wrote.
  runtime::onAllThreads([&] {
    const int64_t thread = omp_get_thread_num(), threads = omp_get_num_threads();
    const int64_t begin = count * thread / threads, end = count * (thread + 1) / threads;
    if (begin < end) work(context, begin, end);
  });
}

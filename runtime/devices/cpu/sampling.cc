#include "runtime/kernels/sampling.h"

#include <atomic>

#include "runtime/devices/cpu/blas.h"
#include "runtime/kernels/cpu_threads.h"

namespace partita::runtime {
namespace {

#ifdef __x86_64__
// PARTITA_WIDE_VECTORS cannot mark a template.
template <class Work>
__attribute__((target("avx2,fma"), flatten)) int64_t inWideVectors(const Work work) {
  return work();
}
#endif

template <class Work>
int64_t inWidestVectors(const Work& work) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return inWideVectors(work);
#endif
  return work();
}

template <class T>
struct HostRow {
  static constexpr int64_t kLeastOrderStep = kernels::kLeastOrderStepOf<T>;
  const T* logits;
  int32_t size;

  float logitOf(int32_t token) const { return static_cast<float>(logits[token]); }

  // A row that is alone has all the threads.
  template <class Combine, class Map, class ChangeOf = kernels::Unchanged>
  int64_t reduce(int64_t identity, Combine combine, const Map& map,
                 const ChangeOf& changeOf = {}) const {
    std::atomic<int64_t> whole = identity;
    kernels::inParallel(size, 1, [&](int64_t begin, int64_t end) {
      const int64_t part = inWidestVectors([=, *this] {
        int64_t result = identity;
        for (auto token = static_cast<int32_t>(begin); token < static_cast<int32_t>(end); ++token)
          result = combine(result, map(changeOf(token, 1)(logitOf(token), 0), token));
        return result;
      });
      int64_t seen = whole;
      while (!whole.compare_exchange_weak(seen, combine(seen, part))) {
      }
    });
    return whole;
  }
};

template <class T>
int32_t tokenOf(const SamplingProblem& problem, int64_t at) {
  const HostRow<T> row = {static_cast<const T*>(problem.logits) + at * problem.pitch,
                          static_cast<int32_t>(problem.vocabulary)};
  return problem.restrictions.rows == nullptr
             ? kernels::sampleRow(row, problem.draws[at])
             : kernels::sampleRestrictedRow(row, problem.draws[at], problem.restrictions,
                                            setWordsFor(problem.vocabulary), at);
}

}  // namespace

void cpuSample(const SamplingProblem& problem) {
  visitFloatType(problem.type, [&]<class T>(T) {
    kernels::inParallel(problem.rows, problem.vocabulary, [&](int64_t begin, int64_t end) {
      for (int64_t at = begin; at < end; ++at) problem.tokens[at] = tokenOf<T>(problem, at);
    });
  });
}

}  // namespace partita::runtime

#include "runtime/kernels/sampling.h"

#include "runtime/devices/cpu/blas.h"
#include "runtime/kernels/cpu_threads.h"

namespace partita::runtime {
namespace {

template <class T>
struct HostRow {
  static constexpr int64_t kLeastOrderStep = kernels::kLeastOrderStepOf<T>;
  const T* logits;
  int32_t size;

  float logitOf(int32_t token) const { return static_cast<float>(logits[token]); }

  template <class Combine, class Map, class ChangeOf = kernels::Unchanged>
  int64_t reduce(int64_t result, Combine combine, const Map& map,
                 const ChangeOf& changeOf = {}) const {
    for (int32_t token = 0; token < size; ++token) {
      result = combine(result, map(changeOf(token, 1)(logitOf(token), 0), token));
    }
    return result;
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

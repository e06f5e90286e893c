#include "runtime/devices/cuda/portable/launching.cuh"
#include "runtime/kernels/reduce.cuh"
#include "runtime/kernels/sampling.h"

namespace partita::runtime {
namespace {

constexpr int kRowThreads = 1024, kAccessBytes = 16;

// A row that a whole block reads, kAccessBytes at a time between its unaligned ends.
template <class T>
struct BlockRow {
  static constexpr int64_t kLeastOrderStep = kernels::kLeastOrderStepOf<T>;
  static constexpr int kWidth = kAccessBytes / sizeof(T);
  const T* logits;
  int32_t size;

  __device__ __forceinline__ float logitOf(int32_t token) const {
    return static_cast<float>(logits[token]);
  }

  template <class Combine, class Map, class ChangeOf = kernels::Unchanged>
  __device__ __forceinline__ int64_t reduce(int64_t result, Combine combine, const Map& map,
                                            const ChangeOf& changeOf = {}) const {
    const auto thread = static_cast<int32_t>(threadIdx.x);
    const auto toAlignment = -reinterpret_cast<uintptr_t>(logits) % kAccessBytes / sizeof(T);
    const int32_t begin = kernels::minimum(static_cast<int32_t>(toAlignment), size);
    const int32_t end = size - (size - begin) % kWidth;
#pragma unroll 4
    for (int32_t first = begin + thread * kWidth; first < end; first += kRowThreads * kWidth) {
      const auto values = kernels::loadVector<kWidth>(logits + first);
      const auto change = changeOf(first, kWidth);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        result = combine(result, map(change(static_cast<float>(values[i]), i), first + i));
      }
    }
    const int32_t atAnEnd = thread < begin ? thread : end + thread - begin;
    if (atAnEnd < size) {
      result = combine(result, map(changeOf(atAnEnd, 1)(logitOf(atAnEnd), 0), atAnEnd));
    }
    return kernels::rowReduce<kRowThreads>(result, combine);
  }
};

// Two kernels, so that restrictions cost the plain one no registers.
template <class T, bool kIsRestricted>
__global__ void __launch_bounds__(kRowThreads)
    samplingKernel(const SamplingProblem problem, const int64_t setWords) {
  const BlockRow<T> row = {static_cast<const T*>(problem.logits) + blockIdx.x * problem.pitch,
                           static_cast<int32_t>(problem.vocabulary)};
  const Draw draw = problem.draws[blockIdx.x];
  int32_t token = kNoToken;
  if constexpr (kIsRestricted) {
    token = kernels::sampleRestrictedRow(row, draw, problem.restrictions, setWords, blockIdx.x);
  } else {
    token = kernels::sampleRow(row, draw);
  }
  if (threadIdx.x == 0) problem.tokens[blockIdx.x] = token;
}

}  // namespace

void launchSampling(const SamplingProblem& problem, void* stream) {
  visitFloatType(problem.type, [&]<class T>(T) {
    const auto kernel =
        problem.restrictions.rows != nullptr ? samplingKernel<T, true> : samplingKernel<T, false>;
    kernels::launch(kernel, problem.rows, kRowThreads, stream, problem,
                    setWordsFor(problem.vocabulary));
  });
}

}  // namespace partita::runtime

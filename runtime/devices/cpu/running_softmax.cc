#include "runtime/devices/cpu/attention_tiles.h"
#include "runtime/devices/cpu/wide_vectors.h"

namespace partita::runtime {
namespace {

// Passes over NaN. The lanes are spelled out because clang will not vectorise the plain loop.
PARTITA_WIDE_VECTORS float largestOf(const float* values, int64_t count) {
  constexpr int kLanes = 8;
  float lanes[kLanes];
  std::fill_n(lanes, kLanes, -kInfinity);
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane)
      lanes[lane] = std::max(lanes[lane], values[at + lane]);
  }
  for (; at < count; ++at) lanes[0] = std::max(lanes[0], values[at]);
  return *std::max_element(lanes, lanes + kLanes);
}

// Returns their sum.
PARTITA_WIDE_VECTORS float exponentiate(float* scores, int64_t count, float shift) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t at = 0; at < count; ++at) {
    scores[at] = kernels::fastExp(scores[at] - shift);
    sum += scores[at];
  }
  return sum;
}

}  // namespace

float RunningSoftmax::absorb(float* scores, int64_t count) {
  const float top = std::max(largest, largestOf(scores, count));
  // While all is masked, subtracting the largest score would give NaN.
  const float shift = top == -kInfinity ? 0 : top;
  const float decay = kernels::fastExp(largest - shift);
  largest = top;
  total = total * decay + exponentiate(scores, count, shift);
  return decay;
}

}  // namespace partita::runtime

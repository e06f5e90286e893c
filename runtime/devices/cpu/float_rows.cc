#include "runtime/devices/cpu/float_rows.h"

#include <bit>

#include "runtime/devices/cpu/wide_vectors.h"
#include "runtime/kernels/math.h"

namespace partita::runtime {
namespace {

// So that a vector's lanes are added up in a tree.
PARTITA_INLINE float addInAnyOrder(float a, float b) {
#ifdef __clang__
#pragma clang fp reassociate(on)
#endif
  return a + b;
}

// Between a float's bits and an integer of the same order, either way. Compilers vectorise the
// maximum of integers, but not of floats.
PARTITA_INLINE int32_t flipNegative(int32_t bits) { return bits ^ ((bits >> 31) & INT32_MAX); }

}  // namespace

PARTITA_WIDE_VECTORS void addRow(float* sums, int64_t count, const float* addend) {
  PARTITA_MASKED_TAIL
  for (int64_t at = 0; at < count; ++at) sums[at] += addend[at];
}

PARTITA_WIDE_VECTORS void scaleRow(float* values, int64_t count, float factor) {
  PARTITA_MASKED_TAIL
  for (int64_t at = 0; at < count; ++at) values[at] *= factor;
}

PARTITA_WIDE_VECTORS void divideRow(float* values, int64_t count, float divisor) {
  PARTITA_MASKED_TAIL
  for (int64_t at = 0; at < count; ++at) values[at] /= divisor;
}

PARTITA_WIDE_VECTORS float dotRows(const float* a, const float* b, int64_t count) {
  float sum = 0;
  PARTITA_MASKED_SUM
  for (int64_t at = 0; at < count; ++at) sum = addInAnyOrder(sum, a[at] * b[at]);
  return sum;
}

PARTITA_WIDE_VECTORS float largestOf(const float* values, int64_t count) {
  int32_t largest = flipNegative(std::bit_cast<int32_t>(-INFINITY));
  PARTITA_MASKED_TAIL
  for (int64_t at = 0; at < count; ++at)
    largest = std::max(largest, flipNegative(std::bit_cast<int32_t>(values[at])));
  return std::bit_cast<float>(flipNegative(largest));
}

PARTITA_WIDE_VECTORS float exponentiate(float* values, int64_t count, float shift) {
  float sum = 0;
  PARTITA_MASKED_SUM
  for (int64_t at = 0; at < count; ++at) {
    values[at] = kernels::fastExp(values[at] - shift);
    sum = addInAnyOrder(sum, values[at]);
  }
  return sum;
}

PARTITA_WIDE_VECTORS void weighSlopes(float* __restrict__ weights, float* __restrict__ slopes,
                                      int64_t count, float shift, float factor, float meanSlope) {
  PARTITA_MASKED_TAIL
  for (int64_t at = 0; at < count; ++at) {
    weights[at] = factor * kernels::fastExp(weights[at] - shift);
    slopes[at] = weights[at] * (slopes[at] - meanSlope);
  }
}

}  // namespace partita::runtime

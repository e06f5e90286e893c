#include "runtime/devices/cpu/float_rows.h"

#include <bit>

#include "runtime/devices/cpu/wide_vectors.h"
#include "runtime/kernels/activations.h"

// Before a loop over whole groups, and before one over what is left, which then takes masked
// vectors and not a scalar each turn. Those that end in SUM are for a loop that adds to a float
// `sum`.
#ifdef __clang__
#define PARTITA_GROUPS _Pragma("clang loop vectorize_width(16) interleave_count(1) unroll(disable)")
#define PARTITA_REST \
  _Pragma("clang loop vectorize_width(8) vectorize_predicate(enable) interleave_count(1)")
#define PARTITA_GROUPS_SUM PARTITA_GROUPS
#else
#define PARTITA_GROUPS
#define PARTITA_REST
#define PARTITA_GROUPS_SUM _Pragma("omp simd reduction(+ : sum)")
#endif

namespace partita::runtime {
namespace {

// Rows are often short, so a compiler's own choice of a long vector loop would leave much to
// scalars.
constexpr int64_t kGroup = 16;

// So that a vector's lanes are added up in a tree.
PARTITA_INLINE float addInAnyOrder(float a, float b) {
#ifdef __clang__
#pragma clang fp reassociate(on)
#endif
  return a + b;
}

template <class Visitor>
PARTITA_INLINE void forEachBelow(int64_t count, Visitor visit) {
  const int64_t grouped = count & -kGroup;
  PARTITA_GROUPS
  for (int64_t at = 0; at < grouped; ++at) visit(at);
  PARTITA_REST
  for (int rest = 0; rest < static_cast<int>(count & (kGroup - 1)); ++rest) visit(grouped + rest);
}

template <class Term>
PARTITA_INLINE float sumBelow(int64_t count, Term term) {
  const int64_t grouped = count & -kGroup;
  float sum = 0;
  PARTITA_GROUPS_SUM
  for (int64_t at = 0; at < grouped; ++at) sum = addInAnyOrder(sum, term(at));
  PARTITA_REST
  for (int rest = 0; rest < static_cast<int>(count & (kGroup - 1)); ++rest)
    sum = addInAnyOrder(sum, term(grouped + rest));
  return sum;
}

// Between a float's bits and an integer of the same order, either way. Compilers vectorise the
// maximum of integers, but not of floats.
PARTITA_INLINE int32_t flipNegative(int32_t bits) { return bits ^ ((bits >> 31) & INT32_MAX); }

}  // namespace

PARTITA_WIDE_VECTORS void addRow(float* sums, int64_t count, const float* addend) {
  forEachBelow(count, [=](int64_t at) { sums[at] += addend[at]; });
}

PARTITA_WIDE_VECTORS void addRow(float* sums, int64_t count, const BFloat16* addend) {
  for (int64_t at = 0; at < count; ++at) sums[at] += static_cast<float>(addend[at]);
}

PARTITA_WIDE_VECTORS void storeRow(const float* sums, int64_t count, BFloat16* out) {
  for (int64_t at = 0; at < count; ++at) out[at].bits = BFloat16(sums[at]).bits;
}

PARTITA_WIDE_VECTORS void activateRow(float* sums, int64_t count, Activation activation) {
  if (activation == Activation::Relu) {
    for (int64_t at = 0; at < count; ++at) sums[at] = kernels::maximum(sums[at], 0.0F);
  } else {
    for (int64_t at = 0; at < count; ++at) sums[at] = kernels::geluTanh(sums[at]);
  }
}

PARTITA_WIDE_VECTORS void scaleRow(float* values, int64_t count, float factor) {
  forEachBelow(count, [=](int64_t at) { values[at] *= factor; });
}

PARTITA_WIDE_VECTORS void divideRow(float* values, int64_t count, float divisor) {
  forEachBelow(count, [=](int64_t at) { values[at] /= divisor; });
}

PARTITA_WIDE_VECTORS float dotRows(const float* a, const float* b, int64_t count) {
  return sumBelow(count, [=](int64_t at) { return a[at] * b[at]; });
}

PARTITA_WIDE_VECTORS float largestOf(const float* values, int64_t count) {
  int32_t largest = flipNegative(std::bit_cast<int32_t>(-INFINITY));
  forEachBelow(count, [&](int64_t at) {
    largest = std::max(largest, flipNegative(std::bit_cast<int32_t>(values[at])));
  });
  return std::bit_cast<float>(flipNegative(largest));
}

PARTITA_WIDE_VECTORS float exponentiate(float* values, int64_t count, float shift) {
  return sumBelow(count,
                  [=](int64_t at) { return values[at] = kernels::fastExp(values[at] - shift); });
}

PARTITA_WIDE_VECTORS void weighSlopes(float* __restrict__ weights, float* __restrict__ slopes,
                                      int64_t count, float shift, float factor, float meanSlope) {
  forEachBelow(count, [=](int64_t at) {
    const float weight = factor * kernels::fastExp(weights[at] - shift);
    weights[at] = weight;
    slopes[at] = weight * (slopes[at] - meanSlope);
  });
}

PARTITA_WIDE_VECTORS void multiplyRow(float* values, int64_t count, const float* factors) {
  forEachBelow(count, [=](int64_t at) { values[at] *= factors[at]; });
}

PARTITA_WIDE_VECTORS void drawFactors(float* factors, int64_t count, kernels::RowDropout dropout,
                                      int64_t firstKey) {
  forEachBelow(count, [=](int64_t at) { factors[at] = dropout.factorOf(firstKey + at); });
}

}  // namespace partita::runtime

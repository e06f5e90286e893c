#pragma once

// Loops over a row of floats, with the widest vectors that the processor has.

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "base/tensors/half.h"
#include "runtime/core/step.h"
#include "runtime/kernels/attention_dropout.h"

namespace partita::runtime {

void addRow(float* sums, int64_t count, const float* addend);
void addRow(float* sums, int64_t count, const BFloat16* addend);

template <class T>
void addRow(float* sums, int64_t count, const T* addend) {
  for (int64_t at = 0; at < count; ++at) sums[at] += static_cast<float>(addend[at]);
}

void scaleRow(float* values, int64_t count, float factor);
void divideRow(float* values, int64_t count, float divisor);
float dotRows(const float* a, const float* b, int64_t count);
// -infinity if there is none. A NaN may or may not count.
float largestOf(const float* values, int64_t count);
// Each becomes exp(value - shift). Returns their sum.
float exponentiate(float* values, int64_t count, float shift);
// Each weight becomes factor * exp(weight - shift), and its slope that times (slope - meanSlope).
void weighSlopes(float* weights, float* slopes, int64_t count, float shift, float factor,
                 float meanSlope);
void multiplyRow(float* values, int64_t count, const float* factors);
// What dropout multiplies the weights of the keys from `firstKey` on by.
void drawFactors(float* factors, int64_t count, kernels::RowDropout dropout, int64_t firstKey);

void activateRow(float* sums, int64_t count, Activation activation);

void storeRow(const float* sums, int64_t count, BFloat16* out);

// Stores sums in the type of `out`, which may be they themselves.
template <class T>
void storeRow(const float* sums, int64_t count, T* out) {
  if (static_cast<const void*>(sums) == out) return;
  if constexpr (std::is_same_v<T, float>) {
    std::copy_n(sums, count, out);
  } else {
    for (int64_t at = 0; at < count; ++at) out[at] = T(sums[at]);
  }
}

// Applies a product's epilogue to a row of sums, which may be `out` itself.
template <class T>
void finishRow(float* sums, int64_t count, const T* bias, const T* residual, Activation activation,
               T* out) {
  if (bias) addRow(sums, count, bias);
  if (residual) addRow(sums, count, residual);
  if (activation != Activation::None) activateRow(sums, count, activation);
  storeRow(sums, count, out);
}

}  // namespace partita::runtime

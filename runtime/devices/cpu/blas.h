#pragma once

// Products and attention on oneDNN's sgemm, a tile at a time.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "base/support/error.h"
#include "base/tensors/storage_types.h"
#include "runtime/core/device.h"

namespace partita::runtime {

// The size of the `scratch` that these take.
constexpr int64_t kScratchFloats = int64_t{3} * 512 * 512;

// These share their work among the threads, unless they are called from shared work.
void cpuMatmul(const Matmul& problem, const void* a, const void* b, const void* bias,
               const void* residual, void* out, float* scratch);
void cpuAttention(const Attention& problem, const void* query, const void* key, const void* value,
                  const void* bias, void* out);
void cpuAttentionBackward(const Attention& problem, const AttentionGradientStrides& strides,
                          const AttentionBackwardOperands& operands);

// A row-major operand of gemm.
struct FloatMatrix {
  const float* data;
  int64_t pitch;
  bool isTransposed = false;
};

// out[m,n] = scale * a[m,k] * b[k,n] + (accumulate ? out : 0). All sizes and pitches fit an int.
// Any size may be 0. It keeps to the calling thread.
void gemm(int64_t m, int64_t n, int64_t k, float scale, FloatMatrix a, FloatMatrix b,
          bool accumulate, float* out, int64_t pitchOut);

constexpr bool suitsBlas(int64_t rows, int64_t columns, int64_t pitch) {
  return pitch >= std::max<int64_t>(columns, 1) &&
         std::max(rows, pitch) <= std::numeric_limits<int32_t>::max();
}

// The matrix itself if BLAS can read it, or else a dense f32 copy in `scratch`.
template <class T>
FloatMatrix asFloats(const T* data, int64_t rows, int64_t columns, int64_t pitch, float* scratch) {
  if constexpr (std::is_same_v<T, float>) {
    if (suitsBlas(rows, columns, pitch)) return {data, pitch};
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      scratch[row * columns + column] = static_cast<float>(data[row * pitch + column]);
    }
  }
  return {scratch, std::max<int64_t>(columns, 1)};
}

// Calls `visit` with a value of the C++ type.
template <class Visitor>
void visitFloatType(DType type, const Visitor& visit) {
  visitStorageType(type, [&]<class T>(T value) {
    if constexpr (kIsNarrowFloat<T> || std::is_same_v<T, float>) {
      visit(value);
    } else {
      fail("products and attention cannot take ", nameOf(type));
    }
  });
}

}  // namespace partita::runtime

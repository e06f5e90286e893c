#pragma once

// Transposes FP8 codes, for the products that sum over their rows.

#include "runtime/kernels/cuda.cuh"

namespace partita::kernels {

// out[b, c, r] = in[b * stride + r * pitch + c], and `out` is dense. All but the batch are
// multiples of 16, as both addresses are.
struct Transposition {
  int64_t batch, rows, columns, pitch, stride;
};

namespace transposing {

constexpr int kTile = 128, kThreads = 256;
// A thread moves runs of 16 codes, as four words.
constexpr int kRun = 16, kRuns = kTile / kRun, kWords = 4;
using Run = Vector<uint32_t, kWords>;

// Multiplies four E5M2 codes by `scale`, a power of two up to 1. What is then not normal becomes 0.
__device__ __forceinline__ uint32_t scaledDown(uint32_t codes, float scale) {
  constexpr uint32_t kEach = 0x01010101U, kSigns = 0x80 * kEach;
  const auto exponent = static_cast<int>(__builtin_bit_cast(uint32_t, scale) >> 23 & 0xffU);
  const int steps = minimum(maximum(127 - exponent, 0), 31);
  // A byte keeps its top bit if it has more than `steps` in its exponent.
  const uint32_t lowered = (codes | kSigns) - 4 * (steps + 1) * kEach;
  const uint32_t kept = (lowered >> 7 & kEach) * 0xffU;
  return (((lowered & ~kSigns) + 4 * kEach) | (codes & kSigns)) & kept;
}

template <class Code>
__global__ void __launch_bounds__(kThreads)
    kernel(const Transposition p, const Code* in, const float* scales, Code* out) {
  // The runs of a row are shuffled by the row's group of 16, so that no reads share a bank.
  alignas(kRun) __shared__ uint32_t tile[kTile][kRuns * kWords];
  const int64_t down = (p.rows + kTile - 1) / kTile, across = (p.columns + kTile - 1) / kTile;
  const int64_t firstColumn = blockIdx.x % across * kTile;
  const int64_t firstRow = blockIdx.x / across % down * kTile, entry = blockIdx.x / across / down;
  const int run = static_cast<int>(threadIdx.x) % kRuns,
            line = static_cast<int>(threadIdx.x) / kRuns;

  constexpr int kLines = kThreads / kRuns;
  Run loaded[kTile / kLines] = {};
#pragma unroll
  for (int step = 0; step < kTile / kLines; ++step) {
    const int64_t row = firstRow + step * kLines + line, column = firstColumn + run * kRun;
    if (row >= p.rows || column >= p.columns) continue;
    const Code* from = in + entry * p.stride + row * p.pitch + column;
    loaded[step] = __builtin_bit_cast(Run, loadVector<kRun>(from));
  }
#pragma unroll
  for (int step = 0; step < kTile / kLines; ++step) {
    const int row = step * kLines + line;
    if (scales != nullptr && firstRow + row < p.rows) {
      const float scale = scales[firstRow + row];
#pragma unroll
      for (uint32_t& word : loaded[step].elements) word = scaledDown(word, scale);
    }
    storeVector(&tile[row][(run ^ row / kRun) * kWords], loaded[step]);
  }
  blockBarrier();

  // The thread now takes 16 rows of the four columns in word `line`.
  const int64_t row = firstRow + run * kRun, column = firstColumn + line * kWords;
  if (row >= p.rows || column >= p.columns) return;
  using Codes = Vector<Code, kRun>;
  Run turned[kWords] = {};
#pragma unroll
  for (int at = 0; at < kRun; ++at) {
    const uint32_t word = tile[run * kRun + at][line ^ run * kWords];
#pragma unroll
    for (int byte = 0; byte < kWords; ++byte) {
      turned[byte][at / kWords] |= (word >> 8 * byte & 0xffU) << 8 * (at % kWords);
    }
  }
#pragma unroll
  for (int byte = 0; byte < kWords; ++byte) {
    storeVector(out + (entry * p.columns + column + byte) * p.rows + row,
                __builtin_bit_cast(Codes, turned[byte]));
  }
}

}  // namespace transposing

// With `scales`, the codes are E5M2, and each row is multiplied by a power of two up to 1.
template <class Code>
void transposeFp8(const Transposition& p, const Code* in, const float* scales, Code* out,
                  void* stream) {
  using transposing::kTile;
  const int64_t tiles = (p.rows + kTile - 1) / kTile * ((p.columns + kTile - 1) / kTile);
  launch(transposing::kernel<Code>, p.batch * tiles, transposing::kThreads, stream, p, in, scales,
         out);
}

}  // namespace partita::kernels

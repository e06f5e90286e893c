#pragma once

// Attention for what cuDNN refuses. A block takes a tile of one head's queries and walks over the
// keys 32 at a time with an online softmax, so that no score matrix is stored.

#include "backend/runtime/kernels/attention_indexing.h"
#include "backend/runtime/kernels/cuda.cuh"
#include "backend/runtime/kernels/reduce.cuh"
#include "backend/runtime/step.h"

namespace partita::kernels {

template <int kKeyWidth, int kValueWidth>
struct AttentionTiles {
  static_assert(kKeyWidth >= 1 && kKeyWidth <= 512 && kValueWidth >= 1 && kValueWidth <= 512);

  static constexpr int kWarps = 4;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kRowsPerWarp = kKeyWidth <= 128 && kValueWidth <= 128 ? 8 : 4;
  static constexpr int kRows = kWarps * kRowsPerWarp;
  // Keys and values pass through shared memory this many columns at a time.
  static constexpr int kChunk = 64;
  // The key's width, padded with zeros so that rows can be read as vectors.
  static constexpr int kQueryWidth = (kKeyWidth + 3) / 4 * 4;

  Vector<float, 4> queries[kRows][kQueryWidth / 4];
  Vector<float, 4> weights[kRows][kWarpSize / 4];
  float chunk[kWarpSize][kChunk + 1];  // The odd pitch puts a column's keys in different banks.

  // Brings columns from `firstColumn` of `count` rows into `chunk`, with zeros around them.
  template <class T>
  __device__ __forceinline__ void loadChunk(const T* rows, int64_t pitch, int64_t count,
                                            int64_t width, int firstColumn) {
    blockBarrier();
#pragma unroll 4
    for (int at = static_cast<int>(threadIdx.x); at < kWarpSize * kChunk; at += kThreads) {
      const int row = at / kChunk, column = firstColumn + at % kChunk;
      chunk[row][at % kChunk] =
          row < count && column < width ? static_cast<float>(rows[row * pitch + column]) : 0.0F;
    }
    blockBarrier();
  }
};

// For scores a lane is a key; for the result it is every 32nd column.
template <class T, class Bias, int kKeyWidth, int kValueWidth>
__global__ void __launch_bounds__((AttentionTiles<kKeyWidth, kValueWidth>::kThreads))
    attentionKernel(const runtime::Attention problem, const T* __restrict__ query,
                    const T* __restrict__ key, const T* __restrict__ value,
                    const Bias* __restrict__ bias, T* __restrict__ out) {
  using Tiles = AttentionTiles<kKeyWidth, kValueWidth>;
  constexpr int kRows = Tiles::kRowsPerWarp, kChunk = Tiles::kChunk;
  constexpr int kColumns = (kValueWidth + kWarpSize - 1) / kWarpSize;
  constexpr int kColumnsPerChunk = kChunk / kWarpSize;
  static_assert(sizeof(Tiles) <= size_t{48} * 1024);
  __shared__ Tiles tiles;

  const int thread = static_cast<int>(threadIdx.x);
  const int lane = thread % kWarpSize, firstRow = thread / kWarpSize * kRows;
  const int64_t tilesPerHead = (problem.queries + Tiles::kRows - 1) / Tiles::kRows;
  const int64_t head = blockIdx.x / tilesPerHead;
  const int64_t tileBegin = blockIdx.x % tilesPerHead * Tiles::kRows;
  const int64_t tileEnd = minimum<int64_t>(tileBegin + Tiles::kRows, problem.queries);
  query += headOffset(problem, problem.query, head);
  key += headOffset(problem, problem.key, head);
  value += headOffset(problem, problem.value, head);
  out += headOffset(problem, problem.out, head);
  if (bias) bias += headOffset(problem, problem.bias, head);

  for (int at = thread; at < Tiles::kRows * Tiles::kQueryWidth; at += Tiles::kThreads) {
    const int row = at / Tiles::kQueryWidth, column = at % Tiles::kQueryWidth;
    tiles.queries[row][column / 4][column % 4] =
        tileBegin + row < tileEnd && column < problem.keyWidth
            ? static_cast<float>(query[(tileBegin + row) * problem.query.position + column])
            : 0.0F;
  }

  float largest[kRows], laneTotal[kRows] = {}, result[kRows][kColumns] = {};
#pragma unroll
  for (int row = 0; row < kRows; ++row) largest[row] = -INFINITY;

  const int64_t keyEnd = endOfVisibleKeys(problem, tileEnd - 1);
  for (int64_t first = firstVisibleKey(problem, tileBegin); first < keyEnd; first += kWarpSize) {
    float scores[kRows] = {};
    for (int start = 0; start < kKeyWidth; start += kChunk) {
      tiles.loadChunk(key + first * problem.key.position, problem.key.position, keyEnd - first,
                      problem.keyWidth, start);
      const int width = minimum(kChunk, Tiles::kQueryWidth - start);
#pragma unroll 4
      for (int column = 0; column < width; column += 4) {
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          const Vector<float, 4> part = tiles.queries[firstRow + row][(start + column) / 4];
#pragma unroll
          for (int i = 0; i < 4; ++i) scores[row] += part[i] * tiles.chunk[lane][column + i];
        }
      }
    }

#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const int64_t i = tileBegin + firstRow + row, j = first + lane;
      float score = -INFINITY;
      if (i < tileEnd && j >= firstVisibleKey(problem, i) && j < endOfVisibleKeys(problem, i)) {
        score = scores[row] * problem.scale;
        if (bias) score += static_cast<float>(bias[i * problem.bias.position + j]);
      }
      const float newLargest = maximum(largest[row], rowReduce<kWarpSize>(score, Max{}));
      // While all is masked, subtracting the largest score would give NaN.
      const float shift = newLargest == -INFINITY ? 0.0F : newLargest;
      const float weight = fastExp(score - shift), decay = fastExp(largest[row] - shift);
      largest[row] = newLargest;
      laneTotal[row] = laneTotal[row] * decay + weight;
      tiles.weights[firstRow + row][lane / 4][lane % 4] = weight;
#pragma unroll
      for (int column = 0; column < kColumns; ++column) result[row][column] *= decay;
    }

#pragma unroll
    for (int start = 0; start < kColumns; start += kColumnsPerChunk) {
      tiles.loadChunk(value + first * problem.value.position, problem.value.position,
                      keyEnd - first, problem.valueWidth, start * kWarpSize);
#pragma unroll 1
      for (int j = 0; j < kWarpSize; j += 4) {
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          const Vector<float, 4> part = tiles.weights[firstRow + row][j / 4];
#pragma unroll
          for (int column = 0; column < kColumnsPerChunk; ++column) {
            if (start + column >= kColumns) continue;
#pragma unroll
            for (int i = 0; i < 4; ++i) {
              result[row][start + column] +=
                  part[i] * tiles.chunk[j + i][column * kWarpSize + lane];
            }
          }
        }
      }
    }
  }

#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    const int64_t i = tileBegin + firstRow + row;
    const float total = rowReduce<kWarpSize>(laneTotal[row], Sum{});
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      const int at = column * kWarpSize + lane;
      if (i < tileEnd && at < problem.valueWidth) {
        out[i * problem.out.position + at] = T(total == 0 ? 0.0F : result[row][column] / total);
      }
    }
  }
}

// The template's widths are the largest that the problem has on any rank.
template <class T, class Bias, int kKeyWidth, int kValueWidth>
void launchAttention(const runtime::Attention& problem, const T* query, const T* key,
                     const T* value, const Bias* bias, T* out, void* stream) {
  using Tiles = AttentionTiles<kKeyWidth, kValueWidth>;
  const int64_t tilesPerHead = (problem.queries + Tiles::kRows - 1) / Tiles::kRows;
  launch(attentionKernel<T, Bias, kKeyWidth, kValueWidth>,
         problem.batch * problem.heads * problem.groups * tilesPerHead, Tiles::kThreads, stream,
         problem, query, key, value, bias, out);
}

}  // namespace partita::kernels

#pragma once

// The products of attention and of its gradient. A block owns some rows of one side (queries or
// keys), a few to a warp, and walks over the other side 32 rows at a time. In a dot product a lane
// is one of those 32; in a weighted sum it is every 32nd column. Whole blocks must make each call.

#include "runtime/kernels/attention_cap.h"
#include "runtime/kernels/attention_dropout.h"
#include "runtime/kernels/attention_sight.h"
#include "runtime/kernels/cuda.cuh"
#include "runtime/kernels/reduce.cuh"

namespace partita::kernels {

constexpr int kAttentionWarps = 4, kAttentionThreads = kAttentionWarps * kWarpSize;
constexpr int kWidestAttentionHead = 512;
constexpr size_t kMostSharedBytes = size_t{48} * 1024;

__device__ __forceinline__ int laneIndex() { return static_cast<int>(threadIdx.x) % kWarpSize; }
__device__ __forceinline__ int warpIndex() { return static_cast<int>(threadIdx.x) / kWarpSize; }

__device__ __forceinline__ bool isTrueInAnyLane(bool condition) {
  return rowReduce<kWarpSize>(condition ? 1 : 0, Max{}) != 0;
}

// The bias is that head's, or null.
template <class Bias>
__device__ __forceinline__ Sight sightOf(const runtime::Attention& problem, int64_t head,
                                         const Bias* headBias) {
  if (!mayPad(problem, headBias)) return {problem, head, {0, problem.keys}};
  Positions shown{problem.keys, 0};
  for (int64_t key = threadIdx.x; key < problem.keys; key += kAttentionThreads) {
    if (static_cast<float>(headBias[key]) != -INFINITY)
      shown = {minimum(shown.begin, key), key + 1};
  }
  shown.begin = rowReduce<kAttentionThreads>(shown.begin, Min{});
  shown.end = rowReduce<kAttentionThreads>(shown.end, Max{});
  return {problem, head, shown};
}

// Whether every row of a 16-bit tensor starts at a multiple of 16 bytes.
inline bool hasAlignedRows(const void* start, const runtime::AttentionStrides& by) {
  return reinterpret_cast<uintptr_t>(start) % 16 == 0 &&
         (by.batch | by.head | by.group | by.position) % 8 == 0;
}

// Some rows of a head, with zeros past their count and their width.
template <class T>
struct HeadRows {
  const T* start;
  int64_t pitch, count, width;

  __device__ __forceinline__ float at(int row, int column) const {
    return row < count && column < width ? static_cast<float>(start[row * pitch + column]) : 0.0F;
  }
  __device__ __forceinline__ HeadRows slice(int64_t begin, int64_t end) const {
    return {start + begin * pitch, pitch, end - begin, width};
  }
};

// Positions [begin, end) of a query head, or of the key head that it uses.
template <class T>
__device__ __forceinline__ HeadRows<T> headRows(const runtime::Attention& problem, const T* tensor,
                                                const runtime::AttentionStrides& strides,
                                                int64_t head, int64_t begin, int64_t end,
                                                int64_t width) {
  return {tensor + headOffset(problem, strides, head) + begin * strides.position, strides.position,
          end - begin, width};
}

// A block's own rows, in shared memory.
template <int kRowsPerWarp, int kWidth>
struct OwnRows {
  static_assert(kWidth >= 1 && kWidth <= kWidestAttentionHead);
  static constexpr int kRows = kAttentionWarps * kRowsPerWarp;
  static constexpr int kPaddedWidth = (kWidth + 3) / 4 * 4;

  Vector<float, 4> rows[kRows][kPaddedWidth / 4];

  template <class T>
  __device__ __forceinline__ void load(const HeadRows<T>& from) {
    for (int at = static_cast<int>(threadIdx.x); at < kRows * kPaddedWidth;
         at += kAttentionThreads) {
      const int row = at / kPaddedWidth, column = at % kPaddedWidth;
      rows[row][column / 4][column % 4] = from.at(row, column);
    }
  }
};

// A lane's part of a weighted sum for each of its warp's rows.
template <int kRowsPerWarp, int kWidth>
struct RowSums {
  static constexpr int kColumns = (kWidth + kWarpSize - 1) / kWarpSize;

  float sums[kRowsPerWarp][kColumns] = {};

  // `tile` is where the block's first row goes.
  template <class T>
  __device__ __forceinline__ void store(T* tile, int64_t pitch, int64_t count, int64_t width,
                                        bool adds = false) const {
#pragma unroll
    for (int row = 0; row < kRowsPerWarp; ++row) {
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        const int i = warpIndex() * kRowsPerWarp + row, at = column * kWarpSize + laneIndex();
        if (i >= count || at >= width) continue;
        T& element = tile[i * pitch + at];
        element = T(adds ? static_cast<float>(element) + sums[row][column] : sums[row][column]);
      }
    }
  }
};

// The shared memory through which the other side's rows pass.
template <int kRowsPerWarp>
struct PassingRows {
  static constexpr int kChunk = 64;  // Columns at a time.

  Vector<float, 4> weights[kAttentionWarps][kRowsPerWarp][kWarpSize / 4];
  float chunk[kWarpSize][kChunk + 1];  // The odd pitch puts a column's rows in different banks.

  template <class T>
  __device__ __forceinline__ void loadChunk(const HeadRows<T>& other, int firstColumn) {
    blockBarrier();
#pragma unroll 4
    for (int at = static_cast<int>(threadIdx.x); at < kWarpSize * kChunk; at += kAttentionThreads) {
      chunk[at / kChunk][at % kChunk] = other.at(at / kChunk, firstColumn + at % kChunk);
    }
    blockBarrier();
  }

  // dots[row] += own[row] . other[lane]
  template <int kWidth, class T>
  __device__ __forceinline__ void addDots(const OwnRows<kRowsPerWarp, kWidth>& own,
                                          const HeadRows<T>& other, float (&dots)[kRowsPerWarp]) {
    const int lane = laneIndex(), firstRow = warpIndex() * kRowsPerWarp;
#pragma unroll 1
    for (int start = 0; start < kWidth; start += kChunk) {
      loadChunk(other, start);
      const int width = minimum<int>(kChunk, kWidth - start);
#pragma unroll 2
      for (int column = 0; column < width; column += 4) {
#pragma unroll
        for (int row = 0; row < kRowsPerWarp; ++row) {
          const Vector<float, 4> part = own.rows[firstRow + row][(start + column) / 4];
#pragma unroll
          for (int i = 0; i < 4; ++i) dots[row] += part[i] * chunk[lane][column + i];
        }
      }
    }
  }

  // into[row] += the sum over lanes of their laneWeights[row] * other[lane]
  template <int kWidth, class T>
  __device__ __forceinline__ void addWeighted(const float (&laneWeights)[kRowsPerWarp],
                                              const HeadRows<T>& other,
                                              RowSums<kRowsPerWarp, kWidth>& into) {
    constexpr int kColumns = RowSums<kRowsPerWarp, kWidth>::kColumns;
    constexpr int kColumnsPerChunk = kChunk / kWarpSize;
    const int lane = laneIndex(), warp = warpIndex();
    blockBarrier();
#pragma unroll
    for (int row = 0; row < kRowsPerWarp; ++row) {
      weights[warp][row][lane / 4][lane % 4] = laneWeights[row];
    }
#pragma unroll
    for (int start = 0; start < kColumns; start += kColumnsPerChunk) {
      loadChunk(other, start * kWarpSize);
#pragma unroll 1
      for (int j = 0; j < kWarpSize; j += 4) {
#pragma unroll
        for (int row = 0; row < kRowsPerWarp; ++row) {
          const Vector<float, 4> part = weights[warp][row][j / 4];
#pragma unroll
          for (int column = 0; column < kColumnsPerChunk; ++column) {
            if (start + column >= kColumns) continue;
#pragma unroll
            for (int i = 0; i < 4; ++i) {
              into.sums[row][start + column] += part[i] * chunk[j + i][column * kWarpSize + lane];
            }
          }
        }
      }
    }
  }
};

// Of query i and key j, from their dot product; -infinity if either is past the end or i does not
// see j. It has the same bits in every kernel, which matters beside a huge bias.
template <class Bias>
__device__ __forceinline__ float scoreOf(const runtime::Attention& problem, const Sight& sight,
                                         const Bias* headBias, int64_t i, int64_t j, float dot) {
  if (!sight.sees(i, j)) return -INFINITY;
  const float bias = headBias ? static_cast<float>(headBias[i * problem.bias.position + j]) : 0.0F;
  if (problem.softCap == 0) return fmaf(dot, problem.scale, bias);
  return softCapped(dot * problem.scale, problem.softCap) + bias;
}

// How fast that score grows with the dot product.
__device__ __forceinline__ float scoreSlopeOf(const runtime::Attention& problem, float dot) {
  const float cap = problem.softCap;
  if (cap == 0) return problem.scale;
  return problem.scale * softCapSlope(softCapped(dot * problem.scale, cap), cap);
}

// A row's online softmax, over a warp.
struct RunningSoftmax {
  float largest = -INFINITY, laneTotal = 0;

  // Turns the lane's score into a weight, and returns the factor by which earlier weights shrink.
  __device__ __forceinline__ float absorb(float& score) {
    const float top = maximum(largest, rowReduce<kWarpSize>(score, Max{}));
    // While all is masked, subtracting the largest score would give NaN.
    const float shift = top == -INFINITY ? 0.0F : top;
    const float decay = fastExp(largest - shift);
    score = fastExp(score - shift);
    largest = top;
    laneTotal = laneTotal * decay + score;
    return decay;
  }

  __device__ __forceinline__ float total() const { return rowReduce<kWarpSize>(laneTotal, Sum{}); }
};

// The rows that a block owns: blocks take each head's tiles in turn.
struct AttentionTile {
  int64_t head, begin, end;

  __device__ __forceinline__ AttentionTile(int64_t positions, int rows) {
    const int64_t tilesPerHead = (positions + rows - 1) / rows;
    head = blockIdx.x / tilesPerHead;
    begin = blockIdx.x % tilesPerHead * rows;
    end = minimum<int64_t>(begin + rows, positions);
  }

  // Where a tile of keys starts. Its head runs over [batch, heads], as a rank may have keys and no
  // group of queries.
  __device__ __forceinline__ int64_t offsetOfKeys(const runtime::Attention& problem,
                                                  const runtime::AttentionStrides& strides) const {
    return head / problem.heads * strides.batch + head % problem.heads * strides.head +
           begin * strides.position;
  }
};

}  // namespace partita::kernels

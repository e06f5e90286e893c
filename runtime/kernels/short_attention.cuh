#pragma once

// Attention both ways over a few keys, with at most a padding mask: what an encoder does. cuDNN's
// long pipelines have no time to fill there. A block copies its queries and all keys and values
// to shared memory at once, and each warp takes 16 of the queries on the tensor cores.

#include "runtime/kernels/activations.h"
#include "runtime/kernels/attention_tiles.cuh"
#include "runtime/kernels/tensor_cores.cuh"

namespace partita::kernels {

constexpr int kShortQueries = kAttentionWarps * 16, kShortKeys = 128;
// More scores would not fit in the registers.
constexpr int kKeysAtOnce = 64;

// Some of a head's rows in shared memory. The pitch puts any eight of them in different banks.
template <class T, int kRows, int kWidth>
struct alignas(16) SharedRows {
  T rows[kRows][kWidth + 8];

  // A thread moves the vector at one column of every kRowsAtOnce-th row.
  static constexpr int kRowsAtOnce = kAttentionThreads / (kWidth / 8);
  static __device__ __forceinline__ int firstRow() {
    return static_cast<int>(threadIdx.x) / (kWidth / 8);
  }
  static __device__ __forceinline__ int column() {
    return static_cast<int>(threadIdx.x) % (kWidth / 8) * 8;
  }

  // Rows past the last repeat it.
  __device__ __forceinline__ void startLoading(const T* from, int pitch, int count) {
#pragma unroll
    for (int first = 0; first < kRows; first += kRowsAtOnce) {
      const int row = first + firstRow();
      copyToShared(&rows[row][column()], from + (minimum(row, count - 1) * pitch + column()));
    }
  }

  __device__ __forceinline__ void store(T* to, int pitch, int count) const {
#pragma unroll
    for (int first = 0; first < kRows; first += kRowsAtOnce) {
      const int row = first + firstRow();
      if (row < count)
        storeVector(to + (row * pitch + column()), loadVector<8>(&rows[row][column()]));
    }
  }
};

// A lane has rows lane / 4 and lane / 4 + 8 of its warp's queries: its two halves.
template <class T, int kWidth>
class ShortTile {
 public:
  using Queries = SharedRows<T, kShortQueries, kWidth>;
  using Keys = SharedRows<T, kShortKeys, kWidth>;

  // Takes in kKeysAtOnce keys from `first` on.
  __device__ __forceinline__ void absorb(const Queries& queries, const Keys& keys,
                                         const Keys& values, const float* bias, int first,
                                         float scale) {
    const int lane = laneIndex();
    float scores[kKeysAtOnce / 8][4] = {};
#pragma unroll
    for (int column = 0; column < kWidth; column += 16) {
      uint32_t left[4], right[4];
      loadMatrices<false>(left,
                          &queries.rows[warpIndex() * 16 + lane % 16][column + lane / 16 * 8]);
#pragma unroll
      for (int key = 0; key < kKeysAtOnce; key += 16) {
        loadMatrices<false>(
            right, &keys.rows[first + key + lane / 16 * 8 + lane % 8][column + lane / 8 % 2 * 8]);
        multiplyAdd<T>(scores[key / 8], left, right[0], right[1]);
        multiplyAdd<T>(scores[key / 8 + 1], left, right[2], right[3]);
      }
    }
#pragma unroll
    for (int eight = 0; eight < kKeysAtOnce / 8; ++eight) {
      const auto pair = loadVector<2>(bias + first + eight * 8 + lane % 4 * 2);
#pragma unroll
      for (int at = 0; at < 4; ++at) scores[eight][at] = scores[eight][at] * scale + pair[at % 2];
    }
    weigh(0, scores);
    weigh(1, scores);
#pragma unroll
    for (int key = 0; key < kKeysAtOnce; key += 16) {
      uint32_t left[4], right[4];
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        const float* pair = &scores[key / 8 + at / 2][at % 2 * 2];
        left[at] = packPair<T>(pair[0], pair[1]);
      }
#pragma unroll
      for (int column = 0; column < kWidth; column += 16) {
        loadMatrices<true>(right, &values.rows[first + key + lane % 16][column + lane / 16 * 8]);
        multiplyAdd<T>(sums_[column / 8], left, right[0], right[1]);
        multiplyAdd<T>(sums_[column / 8 + 1], left, right[2], right[3]);
      }
    }
  }

  // Puts the results in the place of the warp's queries. The block has `count` statistics, if any.
  __device__ __forceinline__ void finish(Queries& results, float* statistics, int count) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = warpIndex() * 16 + half * 8 + laneIndex() / 4;
      const float total = rowReduce<4>(totals_[half], Sum{});
      const float inverse = total == 0 ? 0.0F : reciprocal(total);
#pragma unroll
      for (int eight = 0; eight < kWidth / 8; ++eight) {
        const float* pair = &sums_[eight][half * 2];
        storeVector(
            reinterpret_cast<uint32_t*>(&results.rows[row][eight * 8 + laneIndex() % 4 * 2]),
            Vector<uint32_t, 1>{{packPair<T>(pair[0] * inverse, pair[1] * inverse)}});
      }
      if (statistics && row < count && laneIndex() % 4 == 0) {
        statistics[row] = largest_[half] + logf(total);
      }
    }
  }

 private:
  // Turns one half's scores into weights, and scales down what it has summed to match.
  __device__ __forceinline__ void weigh(int half, float (&scores)[kKeysAtOnce / 8][4]) {
    float largest = largest_[half];
#pragma unroll
    for (const auto& four : scores)
      largest = fmaxf(largest, fmaxf(four[half * 2], four[half * 2 + 1]));
    largest = rowReduce<4>(largest, Max{});
    // While a row has seen no key, its weights are 0 and not NaN.
    const float base = largest == -INFINITY ? 0.0F : largest;
    const float decay = fastExp(largest_[half] - base);
    largest_[half] = largest;
    totals_[half] *= decay;
#pragma unroll
    for (int at = 0; at < kKeysAtOnce / 4; ++at) {
      float& score = scores[at / 2][half * 2 + at % 2];
      totals_[half] += score = fastExp(score - base);
    }
#pragma unroll
    for (int at = 0; at < kWidth / 4; ++at) sums_[at / 2][half * 2 + at % 2] *= decay;
  }

  float largest_[2] = {-INFINITY, -INFINITY};
  float totals_[2] = {};  // Of this lane's keys.
  float sums_[kWidth / 8][4] = {};
};

template <class T, class Bias, int kWidth>
__global__ void __launch_bounds__(kAttentionThreads, 4)
    shortAttentionKernel(const runtime::Attention p, const T* query, const T* key, const T* value,
                         const Bias* bias, T* out) {
  using Tile = ShortTile<T, kWidth>;
  __shared__ typename Tile::Queries queries;
  __shared__ typename Tile::Keys keys, values;
  __shared__ Vector<float, kShortKeys> addends;
  static_assert(kShortKeys == kAttentionThreads);

  // 64-bit divisions would take as long as the rest.
  const auto narrow = [](int64_t size) { return static_cast<unsigned>(size); };
  const unsigned tiles = (narrow(p.queries) + kShortQueries - 1) / kShortQueries;
  const unsigned head = blockIdx.x / tiles, keyHead = head / narrow(p.groups);
  const int begin = static_cast<int>(blockIdx.x % tiles) * kShortQueries;
  const int count = static_cast<int>(p.queries) - begin, thread = static_cast<int>(threadIdx.x);
  const auto offsetOf = [&](const runtime::AttentionStrides& strides, int position) {
    return keyHead / narrow(p.heads) * strides.batch + keyHead % narrow(p.heads) * strides.head +
           head % narrow(p.groups) * strides.group + position * strides.position;
  };
  query += offsetOf(p.query, begin);
  key += offsetOf(p.key, 0);
  value += offsetOf(p.value, 0);
  if (bias) bias += offsetOf(p.bias, 0);
  awaitEarlierKernels();
  if (gridDim.x <= kBriefBlocks) letNextKernelStart();
  queries.startLoading(query, p.query.position, count);
  const int keyCount = static_cast<int>(p.keys);
  keys.startLoading(key, p.key.position, keyCount);
  values.startLoading(value, p.value.position, keyCount);
  float addend = thread < keyCount ? 0.0F : -INFINITY;
  if (bias && thread < keyCount) addend = static_cast<float>(bias[thread]);
  addends[thread] = addend;
  awaitCopies();
  blockBarrier();

  Tile tile;
#pragma unroll 1
  for (int run = 0; run < keyCount; run += kKeysAtOnce) {
    tile.absorb(queries, keys, values, &addends[0], run, p.scale);
  }
  tile.finish(queries, p.statistics ? p.statistics + head * p.queries + begin : nullptr, count);
  blockBarrier();
  queries.store(out + offsetOf(p.out, begin), p.out.position, count);
}

// False, with nothing queued, unless the problem is of this kind.
template <class T, class Bias, int kKeyWidth, int kValueWidth>
bool launchShortAttention(const runtime::Attention& p, const T* query, const T* key, const T* value,
                          const Bias* bias, T* out, void* stream) {
  if constexpr (kHasTensorCores && sizeof(T) == 2 && kKeyWidth == kValueWidth &&
                (kKeyWidth == 16 || kKeyWidth == 32 || kKeyWidth == 64)) {
    constexpr int64_t kLargestPitch = 1 << 23;
    const auto isAligned = [](const T* start, const runtime::AttentionStrides& at) {
      return hasAlignedRows(start, at) && at.position <= kLargestPitch;
    };
    if (p.causal || p.softCap != 0 || p.hasRemainders || p.keyDocuments.values || p.seeds.values ||
        p.keys == 0 || p.keys > kShortKeys || p.queries > INT32_MAX || p.keyWidth != kKeyWidth ||
        p.valueWidth != kKeyWidth || (bias && p.bias.position != 0) || !isAligned(query, p.query) ||
        !isAligned(key, p.key) || !isAligned(value, p.value) || !isAligned(out, p.out)) {
      return false;
    }
    launchEarly(shortAttentionKernel<T, Bias, kKeyWidth>,
                p.batch * p.heads * p.groups * ((p.queries + kShortQueries - 1) / kShortQueries),
                kAttentionThreads, stream, p, query, key, value, bias, out);
    return true;
  }
  return false;
}

}  // namespace partita::kernels

#pragma once

// Attention on the tensor cores for packed rows and for dropout. A block takes a tile of
// one head's queries, and walks with an online softmax over just the keys that they see.

#include "runtime/kernels/warp_tiles.cuh"

namespace partita::kernels {

// The keys and values that pass a block of queries.
template <class T, int kKeyWidth, int kValueWidth, class Passing>
struct PassingKeys {
  StagedRows<T, Passing::kRows, kKeyWidth> keys[Passing::kSlots];
  StagedRows<T, Passing::kRows, kValueWidth> values[Passing::kSlots];

  // Both are all of the head's rows.
  __device__ __forceinline__ void startLoading(int slot, const HeadRows<T>& key,
                                               const HeadRows<T>& value, int first, int end) {
    keys[slot].startLoading(key.slice(first, end));
    values[slot].startLoading(value.slice(first, end));
  }
};

// The online softmax of a lane's two rows. Four lanes share each.
struct LaneSoftmax {
  float largest[2] = {-INFINITY, -INFINITY};
  float totals[2] = {};  // Of this lane's keys.

  // Turns scores into weights, and scales the earlier sums down to match.
  template <int kKeys, int kWidth>
  __device__ __forceinline__ void absorb(WarpSums<kKeys>& scores, WarpSums<kWidth>& sums) {
    float tops[2] = {largest[0], largest[1]}, shifts[2], decays[2];
    WarpSums<kKeys>::forEach(
        [&](int at, int half, int) { tops[half] = fmaxf(tops[half], scores[at]); });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float top = rowReduce<4>(tops[half], Max{});
      // While all is masked, subtracting the largest score would give NaN.
      shifts[half] = top == -INFINITY ? 0.0F : top;
      decays[half] = fastExp(largest[half] - shifts[half]);
      largest[half] = top;
      totals[half] *= decays[half];
    }
    WarpSums<kKeys>::forEach([&](int at, int half, int) {
      scores[at] = fastExp(scores[at] - shifts[half]);
      totals[half] += scores[at];
    });
    WarpSums<kWidth>::forEach([&](int at, int half, int) { sums[at] *= decays[half]; });
  }
};

// With narrow heads, three blocks share a multiprocessor's registers.
template <class T, class Bias, int kKeyWidth, int kValueWidth>
__global__ void __launch_bounds__(kAttentionThreads, kKeyWidth + kValueWidth <= 128 ? 3 : 1)
    tiledAttentionKernel(const __grid_constant__ runtime::Attention p, const T* query, const T* key,
                         const T* value, const Bias* bias, T* out) {
  using Passing = Passage<kKeyWidth + kValueWidth, 64>;
  using Scores = WarpSums<Passing::kRows>;
  __shared__ PassingKeys<T, kKeyWidth, kValueWidth, Passing> passing;
  static_assert(sizeof(passing) < kMostSharedBytes);

  const AttentionTile tile(p.queries, kBlockRows);
  const int64_t head = tile.head;
  const WarpRows<T, kKeyWidth, kKeyWidth + kValueWidth <= 384> queries(
      headRows(p, query, p.query, head, tile.begin, tile.end, kKeyWidth));
  const HeadRows<T> keys = headRows(p, key, p.key, head, 0, p.keys, kKeyWidth);
  const HeadRows<T> values = headRows(p, value, p.value, head, 0, p.keys, kValueWidth);
  const LaneSight<Bias, Side::Queries> sight(
      p, head, bias ? bias + headOffset(p, p.bias, head) : nullptr, {tile.begin, tile.end});
  const HeadDropout ofHead(p, head);
  const RowDropout dropouts[2] = {ofHead.of(sight.position(0)), ofHead.of(sight.position(1))};

  LaneSoftmax softmax;
  WarpSums<kValueWidth> result;
  sight.template walk<Passing>(
      [&](int slot, int first, int end) { passing.startLoading(slot, keys, values, first, end); },
      [&](int slot, int first) {
        Scores scores;
        scores.addDots(queries, passing.keys[slot]);
        sight.score(scores, first);
        softmax.absorb(scores, result);
        if (dropouts[0].drops() || dropouts[1].drops()) {
          Scores::forEach([&](int at, int half, int column) {
            scores[at] *= dropouts[half].factorOf(first + column);
          });
        }
        result.addWeighted(scores, passing.values[slot]);
      });

  const int64_t count = tile.end - tile.begin;
  out += headOffset(p, p.out, head) + tile.begin * p.out.position;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = rowReduce<4>(softmax.totals[half], Sum{});
    result.storeHalf(half, total == 0 ? 0.0F : 1 / total, out, p.out.position, count);
    if (p.statistics && ownRow(half) < count && ownColumn() == 0) {
      storeStatistic(p, p.statistics + head * p.queries + sight.position(half),
                     softmax.largest[half], total);
    }
  }
}

// False, with nothing queued, unless the problem is of this kind.
template <class T, class Bias, int kKeyWidth, int kValueWidth>
bool launchTiledAttention(const runtime::Attention& p, const T* query, const T* key, const T* value,
                          const Bias* bias, T* out, void* stream) {
  if constexpr (kFitsWarpTiles<T, kKeyWidth, kValueWidth>) {
    if (!suitsWarpTiles<kKeyWidth, kValueWidth>(p, query, key, value, out)) return false;
    launch(tiledAttentionKernel<T, Bias, kKeyWidth, kValueWidth>,
           blocksOfRows(p.batch * p.heads * p.groups, p.queries), kAttentionThreads, stream, p,
           query, key, value, bias, out);
    return true;
  }
  return false;
}

}  // namespace partita::kernels

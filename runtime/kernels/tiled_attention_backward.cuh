#pragma once

// The gradient of tiled_attention.cuh. One kernel owns queries and one owns keys, so every sum has
// one thread and a fixed order. Where there is a bias, rows with coarse statistics are left out,
// and attention_backward.cuh adds their share.

#include "runtime/kernels/attention_backward.cuh"
#include "runtime/kernels/tiled_attention.cuh"

namespace partita::kernels {

template <int kWidths>
using GradientPassage = Passage<kWidths, kWidths <= 128 ? 32 : 16>;

// What the gradient needs to know of a query. It has no constructor, to lie in shared memory.
struct SlopeTerms {
  float statistic;
  float meanSlope;  // The result's gradient . the result.
  RowDropout dropout;
};

// The queries' kernel leaves them in the scratch for the keys'.
template <class T, class Bias>
__device__ __forceinline__ float* meanSlopesOf(const AttentionBackward<T, Bias>& a, int64_t head) {
  return reinterpret_cast<float*>(a.terms) + head * a.problem.queries;
}

template <class T, class Bias>
__device__ __forceinline__ float usableStatistic(const AttentionBackward<T, Bias>& a, int64_t head,
                                                 int64_t query) {
  const float statistic = a.problem.statistics[head * a.problem.queries + query];
  const bool isLeftOut = statistic == -INFINITY || (a.bias && isCoarse(a.problem, statistic));
  return isLeftOut ? kHidingStatistic : statistic;
}

// Turns scores into the weights that were kept, and those weights' gradients into the scores'.
// `termsOf` and `keyOf` take a half and a column.
template <int kRows, class TermsOf, class KeyOf>
__device__ __forceinline__ void weighSlopes(bool drops, WarpSums<kRows>& scores,
                                            WarpSums<kRows>& slopes, const TermsOf& termsOf,
                                            const KeyOf& keyOf) {
  const auto weigh = [&](int at, const SlopeTerms& terms, float kept) {
    const float weight = fastExp(scores[at] - terms.statistic);
    scores[at] = kept * weight;
    slopes[at] = weight * (kept * slopes[at] - terms.meanSlope);
  };
  if (drops) {
    WarpSums<kRows>::forEach([&](int at, int half, int column) {
      const SlopeTerms& terms = termsOf(half, column);
      weigh(at, terms, terms.dropout.factorOf(keyOf(half, column)));
    });
  } else {
    WarpSums<kRows>::forEach(
        [&](int at, int half, int column) { weigh(at, termsOf(half, column), 1.0F); });
  }
}

// Takes the scores' gradients back through a soft cap, if there is one. Keeping the dot products
// for it would cost every other problem registers.
template <class T, int kRows, int kWidth, bool kIsHeld>
__device__ __forceinline__ void passSoftCap(const runtime::Attention& p, WarpSums<kRows>& slopes,
                                            const WarpRows<T, kWidth, kIsHeld>& own,
                                            const StagedRows<T, kRows, kWidth>& other) {
  if (p.softCap == 0) return;
  WarpSums<kRows> dots;
  dots.addDots(own, other);
  WarpSums<kRows>::forEach([&](int at, int, int) {
    slopes[at] *= softCapSlope(softCapped(dots[at] * p.scale, p.softCap), p.softCap);
  });
}

// Of one of a lane's halves. Whole warps must call this.
template <int kWidth, class T>
__device__ __forceinline__ float dotOfOwnRows(const HeadRows<T>& left, const HeadRows<T>& right,
                                              int half) {
  const T *first = rowOrLast(left, ownRow(half)), *second = rowOrLast(right, ownRow(half));
  float sum = 0;
#pragma unroll
  for (int start = 0; start < kWidth; start += 8) {
    const Vector<T, 2> a = loadVector<2>(first + start + ownColumn());
    const Vector<T, 2> b = loadVector<2>(second + start + ownColumn());
#pragma unroll
    for (int at = 0; at < 2; ++at) sum += static_cast<float>(a[at]) * static_cast<float>(b[at]);
  }
  return rowReduce<4>(sum, Sum{});
}

template <class T, class Bias, int kKeyWidth, int kValueWidth>
__global__ void __launch_bounds__(kAttentionThreads)
    tiledQueryGradientKernel(const __grid_constant__ AttentionBackward<T, Bias> a) {
  using Passing = GradientPassage<kKeyWidth + kValueWidth>;
  constexpr bool kHolds = kKeyWidth + kValueWidth <= 256;
  __shared__ PassingKeys<T, kKeyWidth, kValueWidth, Passing> passing;

  const runtime::Attention& p = a.problem;
  const AttentionTile tile(p.queries, kBlockRows);
  const int64_t head = tile.head, begin = tile.begin, count = tile.end - begin;
  const auto gradients =
      headRows(p, a.outGradient, a.strides.out, head, begin, tile.end, kValueWidth);
  const auto results = headRows(p, a.out, p.out, head, begin, tile.end, kValueWidth);
  const WarpRows<T, kKeyWidth, kHolds> queries(
      headRows(p, a.query, p.query, head, begin, tile.end, kKeyWidth));
  const WarpRows<T, kValueWidth, kHolds> upstream(gradients);
  const HeadRows<T> keys = headRows(p, a.key, p.key, head, 0, p.keys, kKeyWidth);
  const HeadRows<T> values = headRows(p, a.value, p.value, head, 0, p.keys, kValueWidth);
  const LaneSight<Bias, Side::Queries> sight(
      p, head, a.bias ? a.bias + headOffset(p, p.bias, head) : nullptr, {begin, tile.end});

  SlopeTerms terms[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int i = sight.position(half);
    terms[half] = {usableStatistic(a, head, i), dotOfOwnRows<kValueWidth>(gradients, results, half),
                   HeadDropout(p, head).of(i)};
    if (ownRow(half) < count && ownColumn() == 0) meanSlopesOf(a, head)[i] = terms[half].meanSlope;
  }

  WarpSums<kKeyWidth> sums;
  sight.template walk<Passing>(
      [&](int slot, int first, int end) { passing.startLoading(slot, keys, values, first, end); },
      [&](int slot, int first) {
        WarpSums<Passing::kRows> scores, slopes;
        scores.addDots(queries, passing.keys[slot]);
        slopes.addDots(upstream, passing.values[slot]);
        sight.score(scores, first);
        weighSlopes(
            p.seeds.values != nullptr, scores, slopes,
            [&](int half, int) -> const SlopeTerms& { return terms[half]; },
            [&](int, int column) { return first + column; });
        passSoftCap(p, slopes, queries, passing.keys[slot]);
        sums.addWeighted(slopes, passing.keys[slot]);
      });

  const runtime::AttentionStrides& to = a.strides.query;
  T* gradient = a.queryGradient + headOffset(p, to, head) + begin * to.position;
#pragma unroll
  for (int half = 0; half < 2; ++half) sums.storeHalf(half, p.scale, gradient, to.position, count);
}

// The sums of both gradients may not fit in the registers, and then each takes a launch.
enum class KeySums { Both, OfKeys, OfValues };

template <class T, class Bias, int kKeyWidth, int kValueWidth, KeySums kSums>
__global__ void __launch_bounds__(kAttentionThreads)
    tiledKeyGradientKernel(const __grid_constant__ AttentionBackward<T, Bias> a) {
  using Passing = GradientPassage<kKeyWidth + kValueWidth>;
  constexpr int kRows = Passing::kRows;
  constexpr bool kSumsKeys = kSums != KeySums::OfValues, kSumsValues = kSums != KeySums::OfKeys;
  constexpr bool kHolds = kKeyWidth + kValueWidth <= 192;
  __shared__ StagedRows<T, kRows, kKeyWidth> queries[Passing::kSlots];
  __shared__ StagedRows<T, kRows, kValueWidth> upstream[Passing::kSlots];
  __shared__ SlopeTerms terms[Passing::kSlots][kRows];
  static_assert(sizeof(queries) + sizeof(upstream) + sizeof(terms) < kMostSharedBytes);

  const runtime::Attention& p = a.problem;
  const AttentionTile tile(p.keys, kBlockRows);
  const int64_t count = tile.end - tile.begin;
  const WarpRows<T, kKeyWidth, kKeyWidth + kValueWidth <= 256> keys(
      HeadRows<T>{a.key + tile.offsetOfKeys(p, p.key), p.key.position, count, kKeyWidth});
  const WarpRows<T, kValueWidth, kHolds> values(
      HeadRows<T>{a.value + tile.offsetOfKeys(p, p.value), p.value.position, count, kValueWidth});

  WarpSums<kKeyWidth> keySums;
  WarpSums<kValueWidth> valueSums;
#pragma unroll 1
  for (int64_t head = tile.head * p.groups; head < (tile.head + 1) * p.groups; ++head) {
    const auto ofQueries = headRows(p, a.query, p.query, head, 0, p.queries, kKeyWidth);
    const auto ofUpstream =
        headRows(p, a.outGradient, a.strides.out, head, 0, p.queries, kValueWidth);
    const HeadDropout dropout(p, head);
    const LaneSight<Bias, Side::Keys> sight(
        p, head, a.bias ? a.bias + headOffset(p, p.bias, head) : nullptr, {tile.begin, tile.end});
    sight.template walk<Passing>(
        [&](int slot, int first, int end) {
          queries[slot].startLoading(ofQueries.slice(first, end));
          upstream[slot].startLoading(ofUpstream.slice(first, end));
          const int thread = static_cast<int>(threadIdx.x), i = minimum(first + thread, end - 1);
          if (thread >= kRows) return;
          terms[slot][thread] = {usableStatistic(a, head, i), meanSlopesOf(a, head)[i],
                                 dropout.of(i)};
        },
        [&](int slot, int first) {
          WarpSums<kRows> weights, slopes;
          weights.addDots(keys, queries[slot]);
          if (kSumsKeys) slopes.addDots(values, upstream[slot]);
          sight.score(weights, first);
          weighSlopes(
              p.seeds.values != nullptr, weights, slopes,
              [&](int, int column) -> const SlopeTerms& { return terms[slot][column]; },
              [&](int half, int) { return sight.position(half); });
          if (kSumsValues) valueSums.addWeighted(weights, upstream[slot]);
          if (!kSumsKeys) return;
          passSoftCap(p, slopes, keys, queries[slot]);
          keySums.addWeighted(slopes, queries[slot]);
        });
  }

  const runtime::AttentionGradientStrides& to = a.strides;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (kSumsKeys) {
      keySums.storeHalf(half, p.scale, a.keyGradient + tile.offsetOfKeys(p, to.key),
                        to.key.position, count);
    }
    if (kSumsValues) {
      valueSums.storeHalf(half, 1.0F, a.valueGradient + tile.offsetOfKeys(p, to.value),
                          to.value.position, count);
    }
  }
}

// False, with nothing queued, unless the problem is of this kind.
template <int kKeyWidth, int kValueWidth, class T, class Bias>
bool launchTiledAttentionBackward(const AttentionBackward<T, Bias>& a, void* stream) {
  if constexpr (kFitsWarpTiles<T, kKeyWidth, kValueWidth>) {
    const runtime::Attention& p = a.problem;
    if (!suitsWarpTiles<kKeyWidth, kValueWidth>(p, a.query, a.key, a.value, a.out) ||
        !hasAlignedRows(a.outGradient, a.strides.out) ||
        !hasAlignedRows(a.queryGradient, a.strides.query) ||
        !hasAlignedRows(a.keyGradient, a.strides.key) ||
        !hasAlignedRows(a.valueGradient, a.strides.value)) {
      return false;
    }
    launch(tiledQueryGradientKernel<T, Bias, kKeyWidth, kValueWidth>,
           blocksOfRows(p.batch * p.heads * p.groups, p.queries), kAttentionThreads, stream, a);
    const auto launchForKeys = [&](auto kernel) {
      launch(kernel, blocksOfRows(p.batch * p.heads, p.keys), kAttentionThreads, stream, a);
    };
    if constexpr (kKeyWidth + kValueWidth <= 256) {
      launchForKeys(tiledKeyGradientKernel<T, Bias, kKeyWidth, kValueWidth, KeySums::Both>);
    } else {
      launchForKeys(tiledKeyGradientKernel<T, Bias, kKeyWidth, kValueWidth, KeySums::OfKeys>);
      launchForKeys(tiledKeyGradientKernel<T, Bias, kKeyWidth, kValueWidth, KeySums::OfValues>);
    }
    return true;
  }
  return false;
}

}  // namespace partita::kernels

#pragma once

// The gradient of tiled_attention.cuh. One kernel owns queries and one owns keys, so every sum has
// one thread and a fixed order. Where there is a bias, rows with coarse statistics are left out,
// and attention_backward.cuh adds their share.

#include "runtime/kernels/attention_backward.cuh"
#include "runtime/kernels/tiled_attention.cuh"

namespace partita::kernels {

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
template <class T, int kRows, int kWidth>
__device__ __forceinline__ void passSoftCap(const runtime::Attention& p, WarpSums<kRows>& slopes,
                                            const WarpRows<T, kWidth>& own,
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
    tiledQueryGradientKernel(const AttentionBackward<T, Bias> a) {
  using Passing = PassingKeys<T, kKeyWidth, kValueWidth>;
  __shared__ Passing passing;

  const runtime::Attention& p = a.problem;
  const AttentionTile tile(p.queries, kBlockRows);
  const int64_t head = tile.head, begin = tile.begin, count = tile.end - begin;
  const auto gradients =
      headRows(p, a.outGradient, a.strides.out, head, begin, tile.end, kValueWidth);
  const auto results = headRows(p, a.out, p.out, head, begin, tile.end, kValueWidth);
  const WarpRows<T, kKeyWidth> queries(
      headRows(p, a.query, p.query, head, begin, tile.end, kKeyWidth));
  const WarpRows<T, kValueWidth> upstream(gradients);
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
  sight.template walk<Passing::kRows>(
      [&](int buffer, int first, int end) {
        passing.startLoading(buffer, keys, values, first, end);
      },
      [&](int buffer, int first) {
        WarpSums<Passing::kRows> scores, slopes;
        scores.addDots(queries, passing.keys[buffer]);
        slopes.addDots(upstream, passing.values[buffer]);
        sight.score(scores, first);
        weighSlopes(
            p.seeds.values != nullptr, scores, slopes,
            [&](int half, int) -> const SlopeTerms& { return terms[half]; },
            [&](int, int column) { return first + column; });
        passSoftCap(p, slopes, queries, passing.keys[buffer]);
        sums.addWeighted(slopes, passing.keys[buffer]);
      });

  const runtime::AttentionStrides& to = a.strides.query;
  T* gradient = a.queryGradient + headOffset(p, to, head) + begin * to.position;
#pragma unroll
  for (int half = 0; half < 2; ++half) sums.storeHalf(half, p.scale, gradient, to.position, count);
}

template <class T, class Bias, int kKeyWidth, int kValueWidth>
__global__ void __launch_bounds__(kAttentionThreads)
    tiledKeyGradientKernel(const AttentionBackward<T, Bias> a) {
  constexpr int kRows = kPassingRows<kKeyWidth + kValueWidth>;
  __shared__ StagedRows<T, kRows, kKeyWidth> queries[2];
  __shared__ StagedRows<T, kRows, kValueWidth> upstream[2];
  __shared__ SlopeTerms terms[2][kRows];
  static_assert(sizeof(queries) + sizeof(upstream) + sizeof(terms) < kMostSharedBytes);

  const runtime::Attention& p = a.problem;
  const AttentionTile tile(p.keys, kBlockRows);
  const int64_t count = tile.end - tile.begin;
  const WarpRows<T, kKeyWidth> keys(
      HeadRows<T>{a.key + tile.offsetOfKeys(p, p.key), p.key.position, count, kKeyWidth});
  const WarpRows<T, kValueWidth> values(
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
    sight.template walk<kRows>(
        [&](int buffer, int first, int end) {
          queries[buffer].startLoading(ofQueries.slice(first, end));
          upstream[buffer].startLoading(ofUpstream.slice(first, end));
          const int thread = static_cast<int>(threadIdx.x), i = minimum(first + thread, end - 1);
          if (thread >= kRows) return;
          terms[buffer][thread] = {usableStatistic(a, head, i), meanSlopesOf(a, head)[i],
                                   dropout.of(i)};
        },
        [&](int buffer, int first) {
          WarpSums<kRows> weights, slopes;
          weights.addDots(keys, queries[buffer]);
          slopes.addDots(values, upstream[buffer]);
          sight.score(weights, first);
          weighSlopes(
              p.seeds.values != nullptr, weights, slopes,
              [&](int, int column) -> const SlopeTerms& { return terms[buffer][column]; },
              [&](int half, int) { return sight.position(half); });
          valueSums.addWeighted(weights, upstream[buffer]);
          passSoftCap(p, slopes, keys, queries[buffer]);
          keySums.addWeighted(slopes, queries[buffer]);
        });
  }

  const runtime::AttentionGradientStrides& to = a.strides;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    keySums.storeHalf(half, p.scale, a.keyGradient + tile.offsetOfKeys(p, to.key), to.key.position,
                      count);
    valueSums.storeHalf(half, 1.0F, a.valueGradient + tile.offsetOfKeys(p, to.value),
                        to.value.position, count);
  }
}

// False, with nothing queued, unless the problem is of this kind.
template <int kKeyWidth, int kValueWidth, class T, class Bias>
bool launchTiledAttentionBackward(const AttentionBackward<T, Bias>& a, void* stream) {
  if constexpr (kFitsWarpTiles<T, kKeyWidth, kValueWidth>) {
    const runtime::Attention& p = a.problem;
    if (!suitsWarpTiles<kKeyWidth, kValueWidth>(p, a.query, a.key, a.value, a.bias, a.out) ||
        !hasAlignedRows(a.outGradient, a.strides.out) ||
        !hasAlignedRows(a.queryGradient, a.strides.query) ||
        !hasAlignedRows(a.keyGradient, a.strides.key) ||
        !hasAlignedRows(a.valueGradient, a.strides.value)) {
      return false;
    }
    launch(tiledQueryGradientKernel<T, Bias, kKeyWidth, kValueWidth>,
           blocksOfRows(p.batch * p.heads * p.groups, p.queries), kAttentionThreads, stream, a);
    launch(tiledKeyGradientKernel<T, Bias, kKeyWidth, kValueWidth>,
           blocksOfRows(p.batch * p.heads, p.keys), kAttentionThreads, stream, a);
    return true;
  }
  return false;
}

}  // namespace partita::kernels

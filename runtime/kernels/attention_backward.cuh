#pragma once

// Attention's gradient for what no faster kernel takes. One kernel owns queries and one owns keys.
// Both recompute the weights, so every sum has one thread and a fixed order.

#include "runtime/kernels/attention_tiles.cuh"

namespace partita::kernels {

// What the queries' kernel leaves in the scratch for the keys', for each query.
struct QueryTerms {
  float shift = 0, factor = 0;  // With a factor of 0 the query takes no part.
  float meanSlope = 0;          // The result's gradient . the result.

  __device__ __forceinline__ float weightOf(float score) const {
    return factor == 0 ? 0.0F : factor * fastExp(score - shift);
  }
};

template <class T, class Bias>
struct AttentionBackward {
  runtime::Attention problem;
  runtime::AttentionGradientStrides strides;
  const T *query, *key, *value;
  const Bias* bias;
  const T *out, *outGradient;
  T *queryGradient, *keyGradient, *valueGradient;
  QueryTerms* terms;
  // Whether the gradients hold all but the share of the queries with coarse statistics.
  bool addsCoarseRows;
};

// A copy of the statistics with which coarse and empty rows add nothing to any gradient. It is a
// template only so that programs without gradients do not build it.
template <class Unused>
__global__ void __launch_bounds__(kAttentionThreads, 1)
    hideCoarseRowsKernel(const runtime::Attention problem, int64_t count, float* copy) {
  const int64_t row = int64_t{blockIdx.x} * kAttentionThreads + threadIdx.x;
  if (row >= count) return;
  const float statistic = problem.statistics[row];
  copy[row] = isCoarse(problem, statistic) || statistic == -INFINITY ? kHidingStatistic : statistic;
}

template <class T, class Bias, int kKeyWidth, int kValueWidth, int kRows>
__global__ void __launch_bounds__(kAttentionThreads, 1)
    queryGradientKernel(const __grid_constant__ AttentionBackward<T, Bias> a) {
  __shared__ OwnRows<kRows, kKeyWidth> queries;
  __shared__ OwnRows<kRows, kValueWidth> upstream;
  __shared__ PassingRows<kRows> passing;
  static_assert(sizeof(queries) + sizeof(upstream) + sizeof(passing) <= kMostSharedBytes);

  const runtime::Attention& p = a.problem;
  const auto [head, begin, end] = AttentionTile(p.queries, kAttentionWarps * kRows);
  const int lane = laneIndex(), firstRow = warpIndex() * kRows;
  const int64_t firstQuery = begin + firstRow, count = end - begin;
  const float* statistics = p.statistics + head * p.queries + begin;
  QueryTerms* stored = a.terms + head * p.queries + begin;
  const bool hasCoarseRow = isTrueInAnyLane(lane < count && isCoarse(p, statistics[lane]));
  if (a.addsCoarseRows && !hasCoarseRow) {
    if (threadIdx.x < count) stored[threadIdx.x] = {};
    return;
  }

  const Bias* bias = a.bias ? a.bias + headOffset(p, p.bias, head) : nullptr;
  const auto gradients = headRows(p, a.outGradient, a.strides.out, head, begin, end, p.valueWidth);
  const auto results = headRows(p, a.out, p.out, head, begin, end, p.valueWidth);
  queries.load(headRows(p, a.query, p.query, head, begin, end, p.keyWidth));
  upstream.load(gradients);
  const Sight sight = sightOf(p, head, bias);
  const HeadDropout dropout(p, head);
  const auto [keyBegin, keyEnd] = sight.keysOf({begin, end});

  RunningSoftmax softmaxes[kRows];
  const bool sumsAgain = hasCoarseRow && !p.hasRemainders;
  for (int64_t first = keyBegin; sumsAgain && first < keyEnd; first += kWarpSize) {
    float dots[kRows] = {};
    passing.addDots(queries, headRows(p, a.key, p.key, head, first, keyEnd, p.keyWidth), dots);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      float score = scoreOf(p, sight, bias, firstQuery + row, first + lane, dots[row]);
      softmaxes[row].absorb(score);
    }
  }

  QueryTerms terms[kRows];
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    const int at = firstRow + row;
    float slope = 0;
#pragma unroll 1
    for (int column = lane; column < kValueWidth; column += kWarpSize) {
      slope += gradients.at(at, column) * results.at(at, column);
    }
    slope = rowReduce<kWarpSize>(slope, Sum{});
    const float total = softmaxes[row].total();
    const float statistic = at < count ? statistics[at] : -INFINITY;
    if (isCoarse(p, statistic) && p.hasRemainders) {
      terms[row] = {statistic, expf(-statistics[rowCountOf(p) + at]), slope};
    } else if (isCoarse(p, statistic)) {
      terms[row] = {softmaxes[row].largest, 1 / total, slope};
    } else if (statistic != -INFINITY && !a.addsCoarseRows) {
      terms[row] = {statistic, 1, slope};
    }
    if (at < count && lane == 0) stored[at] = terms[row];
  }

  RowSums<kRows, kKeyWidth> sums;
  for (int64_t first = keyBegin; first < keyEnd; first += kWarpSize) {
    const auto keys = headRows(p, a.key, p.key, head, first, keyEnd, p.keyWidth);
    float dots[kRows] = {}, slopes[kRows] = {};
    passing.addDots(queries, keys, dots);
    passing.addDots(upstream, headRows(p, a.value, p.value, head, first, keyEnd, p.valueWidth),
                    slopes);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float score = scoreOf(p, sight, bias, firstQuery + row, first + lane, dots[row]);
      if (p.seeds.values) slopes[row] *= dropout.of(firstQuery + row).factorOf(first + lane);
      slopes[row] = scoreSlopeOf(p, dots[row]) * terms[row].weightOf(score) *
                    (slopes[row] - terms[row].meanSlope);
    }
    passing.addWeighted(slopes, keys, sums);
  }
  const runtime::AttentionStrides& to = a.strides.query;
  sums.store(a.queryGradient + headOffset(p, to, head) + begin * to.position, to.position, count,
             p.keyWidth, a.addsCoarseRows);
}

template <class T, class Bias, int kKeyWidth, int kValueWidth, int kRows>
__global__ void __launch_bounds__(kAttentionThreads, 1)
    keyGradientKernel(const __grid_constant__ AttentionBackward<T, Bias> a) {
  __shared__ OwnRows<kRows, kKeyWidth> keys;
  __shared__ OwnRows<kRows, kValueWidth> values;
  __shared__ PassingRows<kRows> passing;

  const runtime::Attention& p = a.problem;
  const AttentionTile tile(p.keys, kAttentionWarps * kRows);
  const auto [keyHead, begin, end] = tile;
  const int lane = laneIndex();
  const int64_t firstKey = begin + warpIndex() * int64_t{kRows}, firstHead = keyHead * p.groups;
  if (a.addsCoarseRows) {
    int takesPart = 0;
    for (int64_t row = threadIdx.x; row < p.groups * p.queries; row += kAttentionThreads) {
      takesPart |= a.terms[firstHead * p.queries + row].factor != 0 ? 1 : 0;
    }
    if (rowReduce<kAttentionThreads>(takesPart, Max{}) == 0) return;
  }

  keys.load(
      HeadRows<T>{a.key + tile.offsetOfKeys(p, p.key), p.key.position, end - begin, p.keyWidth});
  values.load(HeadRows<T>{a.value + tile.offsetOfKeys(p, p.value), p.value.position, end - begin,
                          p.valueWidth});

  RowSums<kRows, kKeyWidth> keySums;
  RowSums<kRows, kValueWidth> valueSums;
  for (int64_t head = firstHead; head < firstHead + p.groups; ++head) {
    const Bias* bias = a.bias ? a.bias + headOffset(p, p.bias, head) : nullptr;
    const Sight sight = sightOf(p, head, bias);
    const HeadDropout dropout(p, head);
    const auto [queryBegin, queryEnd] = sight.queriesOf({begin, end});
    for (int64_t first = queryBegin; first < queryEnd; first += kWarpSize) {
      const int64_t i = first + lane;
      const QueryTerms terms = i < queryEnd ? a.terms[head * p.queries + i] : QueryTerms{};
      if (!isTrueInAnyLane(terms.factor != 0)) continue;
      const auto queries = headRows(p, a.query, p.query, head, first, queryEnd, p.keyWidth);
      const auto upstream =
          headRows(p, a.outGradient, a.strides.out, head, first, queryEnd, p.valueWidth);
      const RowDropout ofQuery = dropout.of(i);
      float weights[kRows] = {}, slopes[kRows] = {};
      passing.addDots(keys, queries, weights);
      passing.addDots(values, upstream, slopes);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const float dot = weights[row];
        const float weight = terms.weightOf(scoreOf(p, sight, bias, i, firstKey + row, dot));
        const float kept = p.seeds.values ? ofQuery.factorOf(firstKey + row) : 1.0F;
        weights[row] = kept * weight;
        slopes[row] = scoreSlopeOf(p, dot) * weight * (kept * slopes[row] - terms.meanSlope);
      }
      passing.addWeighted(weights, upstream, valueSums);
      passing.addWeighted(slopes, queries, keySums);
    }
  }
  keySums.store(a.keyGradient + tile.offsetOfKeys(p, a.strides.key), a.strides.key.position,
                end - begin, p.keyWidth, a.addsCoarseRows);
  valueSums.store(a.valueGradient + tile.offsetOfKeys(p, a.strides.value), a.strides.value.position,
                  end - begin, p.valueWidth, a.addsCoarseRows);
}

// The template's widths are the largest that the problem has on any rank.
template <int kKeyWidth, int kValueWidth, class T, class Bias>
void launchAttentionBackward(const AttentionBackward<T, Bias>& arguments, void* stream) {
  constexpr int kWidths = kKeyWidth + kValueWidth;
  constexpr int kRowsPerWarp = kWidths <= 256 ? 8 : kWidths <= 512 ? 4 : 2;
  constexpr int kTile = kAttentionWarps * kRowsPerWarp;
  const runtime::Attention& p = arguments.problem;
  launch(queryGradientKernel<T, Bias, kKeyWidth, kValueWidth, kRowsPerWarp>,
         p.batch * p.heads * p.groups * ((p.queries + kTile - 1) / kTile), kAttentionThreads,
         stream, arguments);
  launch(keyGradientKernel<T, Bias, kKeyWidth, kValueWidth, kRowsPerWarp>,
         p.batch * p.heads * ((p.keys + kTile - 1) / kTile), kAttentionThreads, stream, arguments);
}

}  // namespace partita::kernels

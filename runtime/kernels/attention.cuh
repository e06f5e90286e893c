#pragma once

// Attention for what no faster kernel takes. A block takes a tile of one head's queries and walks
// over the keys with an online softmax, so that no score matrix is stored.

#include "runtime/kernels/attention_tiles.cuh"

namespace partita::kernels {

// Whether every key that query i sees has a huge negative bias.
template <class Bias>
__device__ __forceinline__ bool isSwamped(const runtime::Attention& p, int64_t head,
                                          const Bias* headBias, int64_t i) {
  const Bias* row = headBias + i * p.bias.position;
  const auto isMild = [&](int64_t j) { return static_cast<float>(row[j]) >= -kCoarseInHalves; };
  const auto [begin, end] = Sight(p, head, {0, p.keys}).keysOf({i, i + 1});
  // Most masks show a query either its own position or the first.
  const int64_t own = p.firstQuery + i;
  if (own >= begin && own < end && isMild(own)) return false;
  for (int64_t j = begin; j < end; ++j) {
    if (isMild(j)) return false;
  }
  return true;
}

template <class T, class Bias, int kKeyWidth, int kValueWidth, int kRows, bool kOnlySwamped>
__global__ void __launch_bounds__(kAttentionThreads, 1)
    attentionKernel(const __grid_constant__ runtime::Attention p, const T* __restrict__ query,
                    const T* __restrict__ key, const T* __restrict__ value,
                    const Bias* __restrict__ bias, T* __restrict__ out) {
  __shared__ OwnRows<kRows, kKeyWidth> queries;
  __shared__ PassingRows<kRows> passing;
  static_assert(sizeof(queries) + sizeof(passing) <= kMostSharedBytes);

  const auto [head, begin, end] = AttentionTile(p.queries, kAttentionWarps * kRows);
  const int64_t firstQuery = begin + warpIndex() * int64_t{kRows};
  if (bias) bias += headOffset(p, p.bias, head);
  if constexpr (kOnlySwamped) {
    const int64_t i = begin + threadIdx.x;
    if (rowReduce<kAttentionThreads>(i < end && isSwamped(p, head, bias, i) ? 1 : 0, Max{}) == 0)
      return;
  }
  queries.load(headRows(p, query, p.query, head, begin, end, p.keyWidth));

  RunningSoftmax softmaxes[kRows];
  RowSums<kRows, kValueWidth> result;
  const Sight sight = sightOf(p, head, bias);
  const HeadDropout dropout(p, head);
  const auto [keyBegin, keyEnd] = sight.keysOf({begin, end});
  for (int64_t first = keyBegin; first < keyEnd; first += kWarpSize) {
    float scores[kRows] = {};
    passing.addDots(queries, headRows(p, key, p.key, head, first, keyEnd, p.keyWidth), scores);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      scores[row] = scoreOf(p, sight, bias, firstQuery + row, first + laneIndex(), scores[row]);
      const float decay = softmaxes[row].absorb(scores[row]);
      if (p.seeds.values) scores[row] *= dropout.of(firstQuery + row).factorOf(first + laneIndex());
#pragma unroll
      for (float& sum : result.sums[row]) sum *= decay;
    }
    passing.addWeighted(scores, headRows(p, value, p.value, head, first, keyEnd, p.valueWidth),
                        result);
  }

#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    const float total = softmaxes[row].total();
#pragma unroll
    for (float& sum : result.sums[row]) sum = total == 0 ? 0.0F : sum / total;
    if (p.statistics && firstQuery + row < end && laneIndex() == 0) {
      storeStatistic(p, p.statistics + head * p.queries + firstQuery + row, softmaxes[row].largest,
                     total);
    }
  }
  result.store(out + headOffset(p, p.out, head) + begin * p.out.position, p.out.position,
               end - begin, p.valueWidth);
}

// The template's widths are the largest that the problem has on any rank. With kOnlySwamped, it
// leaves alone the tiles that have no such row.
template <class T, class Bias, int kKeyWidth, int kValueWidth, bool kOnlySwamped = false>
void launchAttention(const runtime::Attention& problem, const T* query, const T* key,
                     const T* value, const Bias* bias, T* out, void* stream) {
  constexpr int kRowsPerWarp = kKeyWidth <= 128 && kValueWidth <= 128 ? 8 : 4;
  constexpr int kTile = kAttentionWarps * kRowsPerWarp;
  launch(attentionKernel<T, Bias, kKeyWidth, kValueWidth, kRowsPerWarp, kOnlySwamped>,
         problem.batch * problem.heads * problem.groups * ((problem.queries + kTile - 1) / kTile),
         kAttentionThreads, stream, problem, query, key, value, bias, out);
}

}  // namespace partita::kernels

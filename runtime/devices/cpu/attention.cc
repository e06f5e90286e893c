#include "runtime/devices/cpu/attention_tiles.h"

namespace partita::runtime {
namespace {

// Queries [begin, begin + rows) of one head, to whose rows all pointers lead.
template <class T, class Bias>
void attendTile(const Attention& problem, int64_t tile, int64_t begin, int64_t rows, const T* query,
                const T* key, const T* value, const TileMask<Bias>& mask, T* out, float* statistics,
                float* scratch) {
  const int64_t keyWidth = problem.keyWidth, valueWidth = problem.valueWidth;
  float *scores = scratch, *queryTile = scores + tile * tile,
        *keyTile = queryTile + tile * keyWidth;
  float *valueTile = keyTile + tile * keyWidth, *results = valueTile + tile * valueWidth;
  const FloatMatrix queries = asFloats(query + begin * problem.query.position, rows, keyWidth,
                                       problem.query.position, queryTile);
  RunningSoftmax softmaxes[kLargestTile];
  std::fill_n(results, rows * valueWidth, 0.0F);

  const auto [firstKey, keyEnd] = mask.keys();
  for (int64_t first = firstKey; first < keyEnd; first += tile) {
    const int64_t count = std::min(tile, keyEnd - first);
    const FloatMatrix keys = asFloats(key + first * problem.key.position, count, keyWidth,
                                      problem.key.position, keyTile);
    scoreTile(problem, rows, count, queries, keys, scores);
    for (int64_t row = 0; row < rows; ++row) {
      float* line = scores + row * count;
      const Range seen = mask.apply(row, {first, first + count}, line);
      const float decay = softmaxes[row].absorb(line + seen.begin, seen.size());
      mask.dropoutOf(row, {first, first + count}).apply(line);
      if (first > firstKey) scaleRow(results + row * valueWidth, valueWidth, decay);
    }
    const FloatMatrix values = asFloats(value + first * problem.value.position, count, valueWidth,
                                        problem.value.position, valueTile);
    gemm(rows, valueWidth, count, 1, {scores, count}, values, true, results, valueWidth);
  }

  for (int64_t row = 0; row < rows; ++row) {
    const float total = softmaxes[row].total;
    if (statistics)
      kernels::storeStatistic(problem, statistics + begin + row, softmaxes[row].largest, total);
    float* result = results + row * valueWidth;
    if (total == 0) {
      std::fill_n(result, valueWidth, 0.0F);
    } else {
      divideRow(result, valueWidth, total);
    }
    storeRow(result, valueWidth, out + (begin + row) * problem.out.position);
  }
}

template <class T, class Bias>
void attend(const Attention& problem, const T* query, const T* key, const T* value,
            const Bias* bias, T* out) {
  // Scores, and rows of queries, keys, values and results.
  const int64_t tile = tileSizeFor(problem, 1, 2 * (problem.keyWidth + problem.valueWidth));
  const int64_t rows = queriesInTile(problem, tile);
  const int64_t heads = problem.batch * problem.heads * problem.groups;
  const int64_t tiles = ceilDiv(problem.queries, rows);
  shareOut(threadsForAttention(problem), heads * tiles, [&](int64_t item, float* scratch) {
    const int64_t head = item / tiles, begin = item % tiles * rows;
    const auto offset = [&](const AttentionStrides& strides) {
      return kernels::headOffset(problem, strides, head);
    };
    const Range queries{begin, std::min(begin + rows, problem.queries)};
    attendTile(problem, tile, begin, queries.size(), query + offset(problem.query),
               key + offset(problem.key), value + offset(problem.value),
               TileMask<Bias>(problem, bias, head, queries), out + offset(problem.out),
               problem.statistics ? problem.statistics + head * problem.queries : nullptr, scratch);
  });
}

}  // namespace

void cpuAttention(const Attention& problem, const void* query, const void* key, const void* value,
                  const void* bias, void* out) {
  visitAttentionTypes(problem, [&]<class T, class Bias>(T, Bias) {
    attend(problem, static_cast<const T*>(query), static_cast<const T*>(key),
           static_cast<const T*>(value), static_cast<const Bias*>(bias), static_cast<T*>(out));
  });
}

}  // namespace partita::runtime

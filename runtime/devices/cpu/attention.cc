#include "runtime/devices/cpu/attention_tiles.h"
#include "runtime/devices/cpu/threads.h"

namespace partita::runtime {
namespace {

using kernels::endOfVisibleKeys;
using kernels::firstVisibleKey;

constexpr int64_t kCausalRows = 64;

// Queries [begin, begin + rows) of one head, to whose rows all pointers lead.
template <class T, class Bias>
void attendTile(const Attention& problem, int64_t tile, int64_t begin, int64_t rows, const T* query,
                const T* key, const T* value, const Bias* bias, T* out, float* statistics,
                float* scratch) {
  const int64_t keyWidth = problem.keyWidth, valueWidth = problem.valueWidth;
  float *scores = scratch, *queryTile = scores + tile * tile,
        *keyTile = queryTile + tile * keyWidth;
  float *valueTile = keyTile + tile * keyWidth, *results = valueTile + tile * valueWidth;
  const FloatMatrix queries = asFloats(query + begin * problem.query.position, rows, keyWidth,
                                       problem.query.position, queryTile);
  RunningSoftmax softmaxes[kLargestTile];
  std::fill_n(results, rows * valueWidth, 0.0F);

  const int64_t keyEnd = endOfVisibleKeys(problem, begin + rows - 1);
  for (int64_t first = firstVisibleKey(problem, begin); first < keyEnd; first += tile) {
    const int64_t count = std::min(tile, keyEnd - first);
    const FloatMatrix keys = asFloats(key + first * problem.key.position, count, keyWidth,
                                      problem.key.position, keyTile);
    scoreTile(problem, rows, count, queries, keys, scores);
    for (int64_t row = 0; row < rows; ++row) {
      float* line = scores + row * count;
      const Range seen = maskLine(problem, bias, begin + row, first, count, line);
      const float decay = softmaxes[row].absorb(line + seen.begin, seen.size());
      for (int64_t at = 0; at < valueWidth; ++at) results[row * valueWidth + at] *= decay;
    }
    const FloatMatrix values = asFloats(value + first * problem.value.position, count, valueWidth,
                                        problem.value.position, valueTile);
    gemm(rows, valueWidth, count, 1, {scores, count}, values, true, results, valueWidth);
  }

  for (int64_t row = 0; row < rows; ++row) {
    const float total = softmaxes[row].total;
    if (statistics)
      kernels::storeStatistic(problem, statistics + begin + row, softmaxes[row].largest, total);
    T* line = out + (begin + row) * problem.out.position;
    for (int64_t at = 0; at < valueWidth; ++at) {
      line[at] = T(total == 0 ? 0.0F : results[row * valueWidth + at] / total);
    }
  }
}

template <class T, class Bias>
void attend(const Attention& problem, const T* query, const T* key, const T* value,
            const Bias* bias, T* out) {
  // Scores, and rows of queries, keys, values and results.
  const int64_t tile = tileSizeFor(problem, 1, 2 * (problem.keyWidth + problem.valueWidth));
  // Half of a tile on the diagonal is wasted.
  const int64_t rows = problem.causal ? std::min(tile, kCausalRows) : tile;
  const int64_t heads = problem.batch * problem.heads * problem.groups;
  const int64_t tiles = ceilDiv(problem.queries, rows);
  const double multiplies = static_cast<double>(heads * problem.queries) *
                            static_cast<double>(problem.keys * problem.keyWidth);
  shareOut(threadsFor(multiplies), heads * tiles, [&](int64_t item, float* scratch) {
    const int64_t head = item / tiles, begin = item % tiles * rows;
    const auto offset = [&](const AttentionStrides& strides) {
      return kernels::headOffset(problem, strides, head);
    };
    attendTile(problem, tile, begin, std::min(rows, problem.queries - begin),
               query + offset(problem.query), key + offset(problem.key),
               value + offset(problem.value), bias ? bias + offset(problem.bias) : nullptr,
               out + offset(problem.out),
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

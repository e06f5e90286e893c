#include "backend/runtime/cpu/blas.h"
#include "backend/runtime/kernels/attention_indexing.h"

namespace partita::runtime {
namespace {

using kernels::endOfVisibleKeys;
using kernels::firstVisibleKey;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Passes over NaN. The lanes are spelled out because clang will not vectorise the plain loop.
float largestOf(const float* values, int64_t count) {
  constexpr int kLanes = 8;
  float lanes[kLanes];
  std::fill_n(lanes, kLanes, -kInfinity);
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane)
      lanes[lane] = std::max(lanes[lane], values[at + lane]);
  }
  for (; at < count; ++at) lanes[0] = std::max(lanes[0], values[at]);
  return *std::max_element(lanes, lanes + kLanes);
}

// A row's online softmax.
struct RunningSoftmax {
  float largest = -kInfinity;
  float total = 0;

  // Turns scores into weights, and returns the factor by which earlier weights shrink. A NaN score
  // gives a NaN weight, whatever it does to the maximum.
  float absorb(float* scores, int64_t count) {
    const float top = std::max(largest, largestOf(scores, count));
    // While all is masked, subtracting the largest score would give NaN.
    const float shift = top == -kInfinity ? 0 : top;
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t at = 0; at < count; ++at) {
      scores[at] = kernels::fastExp(scores[at] - shift);
      sum += scores[at];
    }
    const float decay = kernels::fastExp(largest - shift);
    largest = top;
    total = total * decay + sum;
    return decay;
  }
};

constexpr int64_t kLargestTile = 256;

// Scratch holds a square tile of scores, and as many rows of queries, keys, values and results.
int64_t tileSizeFor(const Attention& problem) {
  for (int64_t tile = kLargestTile; tile > 0; tile /= 2) {
    if (tile * (tile + 2 * problem.keyWidth + 2 * problem.valueWidth) <= kScratchFloats)
      return tile;
  }
  fail("attention heads of widths ", problem.keyWidth, " and ", problem.valueWidth,
       " are too wide");
}

// Queries [begin, begin + rows) of one head, to whose rows all pointers lead.
template <class T, class Bias>
void attendTile(const Attention& problem, int64_t tile, int64_t begin, int64_t rows, const T* query,
                const T* key, const T* value, const Bias* bias, T* out, float* scratch) {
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
    FloatMatrix keys = asFloats(key + first * problem.key.position, count, keyWidth,
                                problem.key.position, keyTile);
    keys.isTransposed = true;
    if (keyWidth > 0) {
      gemm(rows, count, keyWidth, problem.scale, queries, keys, false, scores, count);
    } else {
      std::fill_n(scores, rows * count, 0.0F);
    }
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t i = begin + row;
      const auto from = std::clamp<int64_t>(firstVisibleKey(problem, i) - first, 0, count);
      const auto to = std::clamp<int64_t>(endOfVisibleKeys(problem, i) - first, from, count);
      float* line = scores + row * count;
      if (bias) {
        const Bias* addend = bias + i * problem.bias.position + first;
        for (int64_t at = from; at < to; ++at) line[at] += static_cast<float>(addend[at]);
      }
      std::fill(line, line + from, 0.0F);
      std::fill(line + to, line + count, 0.0F);
      const float decay = softmaxes[row].absorb(line + from, to - from);
      for (int64_t at = 0; at < valueWidth; ++at) results[row * valueWidth + at] *= decay;
    }
    const FloatMatrix values = asFloats(value + first * problem.value.position, count, valueWidth,
                                        problem.value.position, valueTile);
    gemm(rows, valueWidth, count, 1, {scores, count}, values, true, results, valueWidth);
  }

  for (int64_t row = 0; row < rows; ++row) {
    const float total = softmaxes[row].total;
    T* line = out + (begin + row) * problem.out.position;
    for (int64_t at = 0; at < valueWidth; ++at) {
      line[at] = T(total == 0 ? 0.0F : results[row * valueWidth + at] / total);
    }
  }
}

template <class T, class Bias>
void attend(const Attention& problem, const T* query, const T* key, const T* value,
            const Bias* bias, T* out, float* scratch) {
  const int64_t tile = tileSizeFor(problem);
  for (int64_t head = 0; head < problem.batch * problem.heads * problem.groups; ++head) {
    const auto offset = [&](const AttentionStrides& strides) {
      return kernels::headOffset(problem, strides, head);
    };
    for (int64_t begin = 0; begin < problem.queries; begin += tile) {
      attendTile(problem, tile, begin, std::min(tile, problem.queries - begin),
                 query + offset(problem.query), key + offset(problem.key),
                 value + offset(problem.value), bias ? bias + offset(problem.bias) : nullptr,
                 out + offset(problem.out), scratch);
    }
  }
}

}  // namespace

void cpuAttention(const Attention& problem, const void* query, const void* key, const void* value,
                  const void* bias, void* out, float* scratch) {
  visitFloatType(problem.type, [&]<class T>(T) {
    const auto attendWith = [&](const auto* typedBias) {
      attend(problem, static_cast<const T*>(query), static_cast<const T*>(key),
             static_cast<const T*>(value), typedBias, static_cast<T*>(out), scratch);
    };
    if (problem.biasType == DType::F32) {
      attendWith(static_cast<const float*>(bias));
    } else {
      attendWith(static_cast<const T*>(bias));
    }
  });
}

}  // namespace partita::runtime

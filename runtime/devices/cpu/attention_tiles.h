#pragma once

// What attention and its gradient share on the CPU.

#include "runtime/devices/cpu/blas.h"
#include "runtime/devices/cpu/float_rows.h"
#include "runtime/devices/cpu/threads.h"
#include "runtime/kernels/attention_cap.h"
#include "runtime/kernels/attention_indexing.h"

namespace partita::runtime {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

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
    const float decay = largest == -kInfinity ? 0 : kernels::fastExp(largest - shift);
    largest = top;
    total = total * decay + exponentiate(scores, count, shift);
    return decay;
  }
};

constexpr int64_t kLargestTile = 256;

// For a scratch that holds `squares` square tiles, and a tile's rows of `columns` floats.
inline int64_t tileSizeFor(const Attention& problem, int64_t squares, int64_t columns) {
  for (int64_t tile = kLargestTile; tile > 0; tile /= 2) {
    if (tile * (squares * tile + columns) <= kScratchFloats) return tile;
  }
  fail("attention heads of widths ", problem.keyWidth, " and ", problem.valueWidth,
       " are too wide");
}

// Half of a causal tile on the diagonal is wasted, so such tiles have few queries.
inline int64_t queriesInTile(const Attention& problem, int64_t tile) {
  constexpr int64_t kCausalRows = 64;
  return problem.causal ? std::min(tile, kCausalRows) : tile;
}

inline int threadsForAttention(const Attention& problem) {
  // A score's exponential takes as long as so many multiplications.
  constexpr int64_t kExponential = 32;
  return threadsFor(static_cast<double>(kernels::rowCountOf(problem)) *
                    static_cast<double>(problem.keys * (problem.keyWidth + kExponential)));
}

inline FloatMatrix transposed(FloatMatrix matrix) { return {matrix.data, matrix.pitch, true}; }

// The scores of `rows` queries and `count` keys, before any mask.
inline void scoreTile(const Attention& problem, int64_t rows, int64_t count, FloatMatrix queries,
                      FloatMatrix keys, float* scores) {
  gemm(rows, count, problem.keyWidth, problem.scale, queries, transposed(keys), false, scores,
       count);
  const float cap = problem.softCap;
  if (cap == 0) return;
#pragma omp simd
  for (int64_t at = 0; at < rows * count; ++at) scores[at] = kernels::softCapped(scores[at], cap);
}

// `line` holds query i's scores with `count` keys from `first`. Adds the bias to those that it
// sees, zeroes the others, and returns which it sees.
template <class Bias>
Range maskLine(const Attention& problem, const Bias* bias, int64_t i, int64_t first, int64_t count,
               float* line) {
  const auto from = std::clamp<int64_t>(kernels::firstVisibleKey(problem, i) - first, 0, count);
  const auto to = std::clamp<int64_t>(kernels::endOfVisibleKeys(problem, i) - first, from, count);
  if (bias) addRow(line + from, to - from, bias + i * problem.bias.position + first + from);
  std::fill(line, line + from, 0.0F);
  std::fill(line + to, line + count, 0.0F);
  return {from, to};
}

// Calls `visit` with values of the operands' and the bias's C++ types.
template <class Visitor>
void visitAttentionTypes(const Attention& problem, const Visitor& visit) {
  visitFloatType(problem.type, [&]<class T>(T) {
    if (problem.biasType == DType::F32) {
      visit(T{}, float{});
    } else {
      visit(T{}, T{});
    }
  });
}

}  // namespace partita::runtime

#pragma once

// What attention and its gradient share on the CPU.

#include <array>

#include "runtime/devices/cpu/blas.h"
#include "runtime/devices/cpu/float_rows.h"
#include "runtime/devices/cpu/threads.h"
#include "runtime/kernels/attention_cap.h"
#include "runtime/kernels/attention_sight.h"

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

// Half of a causal tile on the diagonal is wasted, and as much of one that spans two documents, so
// such tiles have few queries.
inline int64_t queriesInTile(const Attention& problem, int64_t tile) {
  constexpr int64_t kCausalRows = 64;
  return problem.causal || problem.keyDocuments.values ? std::min(tile, kCausalRows) : tile;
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

// Dropout's factors for one line of a tile.
class LineDropout {
 public:
  // `seen` counts from `firstKey`.
  LineDropout(kernels::RowDropout dropout, int64_t firstKey, Range seen)
      : seen_(dropout.drops() ? seen : Range{0, 0}) {
    if (seen_.size() > 0) drawFactors(factors_, seen_.size(), dropout, firstKey + seen_.begin);
  }

  // `line` holds weights, or their gradients.
  void apply(float* line) const {
    if (seen_.size() > 0) multiplyRow(line + seen_.begin, seen_.size(), factors_);
  }

 private:
  Range seen_;
  float factors_[kLargestTile];
};

// Which keys each of a tile's queries sees, and which of their weights it drops. Rows count from
// the tile's first query.
template <class Bias>
class TileMask {
 public:
  // The bias is the whole problem's, or null.
  TileMask(const Attention& problem, const Bias* bias, int64_t head, Range queries)
      : bias_(bias ? bias + kernels::headOffset(problem, problem.bias, head) : nullptr),
        biasPitch_(problem.bias.position),
        firstQuery_(queries.begin),
        dropout_(problem, head) {
    const kernels::Sight sight(problem, head, unpaddedKeys(problem));
    kernels::Positions ofDocument{};
    for (int64_t i = queries.begin; i < queries.end; ++i) {
      if (i == queries.begin || sight.documentOf(i) != sight.documentOf(i - 1)) {
        ofDocument = sight.keysOfDocument(sight.documentOf(i));
      }
      seen_[i - queries.begin] = sight.bandOf(i).within(ofDocument);
    }
    keys_ = sight.keysOf({queries.begin, queries.end});
  }

  // Those that any row sees.
  const kernels::Positions& keys() const { return keys_; }

  // Of `keys`, counted from their first.
  Range seenBy(int64_t row, Range keys) const {
    const auto from = std::clamp<int64_t>(seen_[row].begin - keys.begin, 0, keys.size());
    return {from, std::clamp<int64_t>(seen_[row].end - keys.begin, from, keys.size())};
  }

  // `line` holds the row's scores with `keys`. Adds the bias to those that it sees, zeroes the
  // others, and returns which it sees.
  Range apply(int64_t row, Range keys, float* line) const {
    const Range seen = seenBy(row, keys);
    if (bias_) {
      addRow(line + seen.begin, seen.size(),
             bias_ + (firstQuery_ + row) * biasPitch_ + keys.begin + seen.begin);
    }
    std::fill(line, line + seen.begin, 0.0F);
    std::fill(line + seen.end, line + keys.size(), 0.0F);
    return seen;
  }

  LineDropout dropoutOf(int64_t row, Range keys) const {
    return {dropout_.of(firstQuery_ + row), keys.begin, seenBy(row, keys)};
  }

 private:
  kernels::Positions unpaddedKeys(const Attention& problem) const {
    kernels::Positions keys{0, problem.keys};
    if (!kernels::mayPad(problem, bias_)) return keys;
    const auto isPadding = [&](int64_t key) {
      return static_cast<float>(bias_[key]) == -kInfinity;
    };
    while (!keys.isEmpty() && isPadding(keys.end - 1)) --keys.end;
    while (!keys.isEmpty() && isPadding(keys.begin)) ++keys.begin;
    return keys;
  }

  const Bias* bias_;
  int64_t biasPitch_, firstQuery_;
  kernels::HeadDropout dropout_;
  kernels::Positions keys_{};
  std::array<kernels::Positions, kLargestTile> seen_{};
};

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

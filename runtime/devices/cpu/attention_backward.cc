// The gradients of ir/ops/attention_gradient.cc. Weights are recomputed from the statistics, a tile
// at a time.

#include <atomic>
#include <memory>

#include "runtime/devices/cpu/attention_tiles.h"

namespace partita::runtime {
namespace {

// The sums for one key head's gradients: those of its keys, and then those of its values.
int64_t sumsOfHead(const Attention& p) { return p.keys * (p.keyWidth + p.valueWidth); }

// One thread's work on one key head.
template <class T, class Bias>
class Backward {
 public:
  Backward(const Attention& problem, const AttentionGradientStrides& strides,
           const AttentionBackwardOperands& operands, int64_t tile, int64_t keyHead, float* sums,
           float* scratch)
      : p_(problem),
        strides_(strides),
        operands_(operands),
        tile_(tile),
        weights_(scratch),
        slopes_(weights_ + tile_ * tile_),
        queryTile_(slopes_ + tile_ * tile_),
        keyTile_(queryTile_ + tile_ * p_.keyWidth),
        querySums_(keyTile_ + tile_ * p_.keyWidth),
        valueTile_(querySums_ + tile_ * p_.keyWidth),
        upstreamTile_(valueTile_ + tile_ * p_.valueWidth),
        keySums_(sums),
        valueSums_(sums + p_.keys * p_.keyWidth),
        batch_(keyHead / p_.heads),
        head_(keyHead % p_.heads) {}

  // Takes every `parts`-th tile of queries. Stores their gradients, and sets the sums to theirs.
  void runPart(int64_t part, int64_t parts) {
    std::fill_n(keySums_, sumsOfHead(p_), 0.0F);
    const int64_t rows = queriesInTile(p_, tile_), tiles = ceilDiv(p_.queries, rows);
    for (int64_t tile = part; tile < p_.groups * tiles; tile += parts) {
      group_ = tile / tiles;
      const int64_t begin = tile % tiles * rows;
      runQueries({begin, std::min(begin + rows, p_.queries)});
    }
    group_ = 0;
  }

  void storeSums() const {
    store(keySums_, {0, p_.keys}, p_.keyWidth, operands_.keyGradient, strides_.key);
    store(valueSums_, {0, p_.keys}, p_.valueWidth, operands_.valueGradient, strides_.value);
  }

 private:
  // A weight is factor * exp(score - shift).
  struct Row {
    float shift, factor;
    float meanSlope;  // The result's gradient . the result.
  };

  void runQueries(Range queries) {
    const int64_t rows = queries.size(), keyWidth = p_.keyWidth, valueWidth = p_.valueWidth;
    const FloatMatrix query = load(operands_.query, p_.query, queries, keyWidth, queryTile_);
    const FloatMatrix upstream =
        load(operands_.outGradient, strides_.out, queries, valueWidth, upstreamTile_);
    const TileMask<Bias> mask(p_, static_cast<const Bias*>(operands_.bias), queryHead(), queries);
    describeRows(mask, queries, query, upstream);
    std::fill_n(querySums_, rows * keyWidth, 0.0F);
    forEachScoreTile(mask, queries, query, [&](Range keys, FloatMatrix key) {
      const int64_t count = keys.size();
      const FloatMatrix value = load(operands_.value, p_.value, keys, valueWidth, valueTile_);
      gemm(rows, count, valueWidth, 1, upstream, transposed(value), false, slopes_, count);
      for (int64_t row = 0; row < rows; ++row) weighRow(mask, row, keys);
      gemm(rows, keyWidth, count, p_.scale, {slopes_, count}, key, true, querySums_, keyWidth);
      gemm(count, keyWidth, rows, p_.scale, {slopes_, count, true}, query, true,
           keySums_ + keys.begin * keyWidth, keyWidth);
      gemm(count, valueWidth, rows, 1, {weights_, count, true}, upstream, true,
           valueSums_ + keys.begin * valueWidth, valueWidth);
    });
    store(querySums_, queries, keyWidth, operands_.queryGradient, strides_.query);
  }

  int64_t queryHead() const { return (batch_ * p_.heads + head_) * p_.groups + group_; }

  void describeRows(const TileMask<Bias>& mask, Range queries, FloatMatrix query,
                    FloatMatrix upstream) {
    const float* statistics = p_.statistics + queryHead() * p_.queries + queries.begin;
    bool hasCoarseRow = false;
    for (int64_t row = 0; row < queries.size(); ++row) {
      const T* out = static_cast<const T*>(operands_.out) + offset(p_.out, queries.begin + row);
      const float* gradient = upstream.data + row * upstream.pitch;
      const float sum = dotRows(
          gradient, asFloats(out, 1, p_.valueWidth, p_.valueWidth, valueTile_).data, p_.valueWidth);
      // Subtracting -infinity from a masked score would give NaN.
      rows_[row] = {statistics[row] == -kInfinity ? kInfinity : statistics[row], 1, sum};
      if (!kernels::isCoarse(p_, statistics[row])) continue;
      if (p_.hasRemainders) rows_[row].factor = expf(-statistics[kernels::rowCountOf(p_) + row]);
      hasCoarseRow = true;
    }
    if (!hasCoarseRow || p_.hasRemainders) return;

    RunningSoftmax softmaxes[kLargestTile];
    forEachScoreTile(mask, queries, query, [&](Range keys, FloatMatrix /*key*/) {
      for (int64_t row = 0; row < queries.size(); ++row) {
        float* line = weights_ + row * keys.size();
        const Range seen = mask.apply(row, keys, line);
        softmaxes[row].absorb(line + seen.begin, seen.size());
      }
    });
    for (int64_t row = 0; row < queries.size(); ++row) {
      if (!kernels::isCoarse(p_, statistics[row])) continue;
      rows_[row].shift = softmaxes[row].largest;
      rows_[row].factor = 1 / softmaxes[row].total;
    }
  }

  // Calls `visit` for each tile of keys in sight, with the unmasked scores in `weights_`.
  template <class Visitor>
  void forEachScoreTile(const TileMask<Bias>& mask, Range queries, FloatMatrix query,
                        const Visitor& visit) {
    const auto [begin, end] = mask.keys();
    for (int64_t first = begin; first < end; first += tile_) {
      const Range keys{first, std::min(first + tile_, end)};
      const FloatMatrix key = load(operands_.key, p_.key, keys, p_.keyWidth, keyTile_);
      scoreTile(p_, queries.size(), keys.size(), query, key, weights_);
      visit(keys, key);
    }
  }

  // Turns scores into weights, and the weights' gradients into the scores'.
  void weighRow(const TileMask<Bias>& mask, int64_t row, Range keys) {
    Row of = rows_[row];
    float *weights = weights_ + row * keys.size(), *slopes = slopes_ + row * keys.size();
    const LineDropout dropout = mask.dropoutOf(row, keys);
    dropout.apply(slopes);
    if (const float cap = p_.softCap; cap != 0) {
      // The cap's slope needs the scores without their bias.
#pragma omp simd
      for (int64_t at = 0; at < keys.size(); ++at) {
        slopes[at] = (slopes[at] - of.meanSlope) * kernels::softCapSlope(weights[at], cap);
      }
      of.meanSlope = 0;
    }
    const Range seen = mask.apply(row, keys, weights);
    std::fill(slopes, slopes + seen.begin, 0.0F);
    std::fill(slopes + seen.end, slopes + keys.size(), 0.0F);
    weighSlopes(weights + seen.begin, slopes + seen.begin, seen.size(), of.shift, of.factor,
                of.meanSlope);
    dropout.apply(weights);
  }

  int64_t offset(const AttentionStrides& strides, int64_t position) const {
    return batch_ * strides.batch + head_ * strides.head + group_ * strides.group +
           position * strides.position;
  }

  FloatMatrix load(const void* operand, const AttentionStrides& strides, Range positions,
                   int64_t width, float* tile) const {
    return asFloats(static_cast<const T*>(operand) + offset(strides, positions.begin),
                    positions.size(), width, strides.position, tile);
  }

  void store(const float* sums, Range positions, int64_t width, void* gradient,
             const AttentionStrides& strides) const {
    for (int64_t position = positions.begin; position < positions.end; ++position, sums += width) {
      storeRow(sums, width, static_cast<T*>(gradient) + offset(strides, position));
    }
  }

  const Attention& p_;
  const AttentionGradientStrides& strides_;
  const AttentionBackwardOperands& operands_;
  int64_t tile_;
  float *weights_, *slopes_, *queryTile_, *keyTile_, *querySums_, *valueTile_, *upstreamTile_;
  float *keySums_, *valueSums_;
  Row rows_[kLargestTile] = {};
  int64_t batch_, head_, group_ = 0;
};

// Threads take whole key heads. If those are too few, several threads share one's queries.
template <class T, class Bias>
void attendBackward(const Attention& p, const AttentionGradientStrides& strides,
                    const AttentionBackwardOperands& operands) {
  const int64_t heads = p.batch * p.heads, size = sumsOfHead(p);
  const int64_t tile = tileSizeFor(p, 2, 3 * p.keyWidth + 2 * p.valueWidth);
  if (heads == 0) return;
  const int threads = threadsForAttention(p);
  const int64_t parts =
      std::min(threads / heads, p.groups * ceilDiv(p.queries, queriesInTile(p, tile)));
  const int64_t workers = parts > 1 ? heads * parts : std::min<int64_t>(threads, heads);
  const auto sums = std::make_unique_for_overwrite<float[]>(workers * size);
  const auto workOn = [&](int64_t head, int64_t worker, float* scratch) {
    return Backward<T, Bias>(p, strides, operands, tile, head, sums.get() + worker * size, scratch);
  };
  if (parts <= 1) {
    std::atomic<int64_t> next = 0;
    return shareOut(threads, workers, [&](int64_t worker, float* scratch) {
      for (int64_t head = next++; head < heads; head = next++) {
        Backward<T, Bias> work = workOn(head, worker, scratch);
        work.runPart(0, 1);
        work.storeSums();
      }
    });
  }
  shareOut(threads, workers, [&](int64_t worker, float* scratch) {
    workOn(worker / parts, worker, scratch).runPart(worker % parts, parts);
  });
  shareOut(threads, heads, [&](int64_t head, float* scratch) {
    float* first = sums.get() + head * parts * size;
    for (int64_t part = 1; part < parts; ++part) addRow(first, size, first + part * size);
    workOn(head, head * parts, scratch).storeSums();
  });
}

}  // namespace

void cpuAttentionBackward(const Attention& problem, const AttentionGradientStrides& strides,
                          const AttentionBackwardOperands& operands) {
  visitAttentionTypes(problem, [&]<class T, class Bias>(T, Bias) {
    attendBackward<T, Bias>(problem, strides, operands);
  });
}

}  // namespace partita::runtime

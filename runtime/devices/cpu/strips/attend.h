#pragma once

// Some queries of one head walk its pages with an online softmax. A page's keys make one strip.
// Blocks of pages start at fixed positions, so a row's arithmetic is the same in any batch, however
// its prompt is cut.

#include "runtime/devices/cpu/strips/interleave.h"
#include "runtime/devices/cpu/strips/tile.h"

namespace partita::runtime::strips {

template <class V, class Code, class T>
class PageWalk {
 public:
  explicit PageWalk(const PagedRows& problem)
      : p_(problem),
        page_{.type = p_.type,
              .count = kStripRows,
              .length = p_.width,
              .pitch = p_.width * int64_t{sizeof(T)}},
        queries_({.weights = page_, .rows = p_.count}),
        padded_(roundUp(p_.width, kColumns)),
        sums_(threadArray<float>(ThreadBuffer::Totals, p_.count * padded_)),
        spare_(threadBytes(ThreadBuffer::Strips, (1 + kPages) * padded_ * kLineBytes)) {}

  void run() {
    std::memset(sums_, 0, p_.count * padded_ * sizeof(float));
    for (int64_t row = 0; row < roundUp(p_.count, kMostTileRows / 2); ++row) {
      const auto* query = static_cast<const T*>(p_.rows[std::min(row, p_.count - 1)].query);
      prepareFloats<V>(query, p_.width, queries_, row);
      softmaxes_[row] = {{}, -INFINITY};
      std::memset(scores_[row], 0, sizeof(scores_[row]));
    }
    const Range seen{p_.rows[0].keys.begin, p_.rows[p_.count - 1].keys.end};
    for (first_ = seen.begin / kKeys * kKeys; first_ < seen.end; first_ += kKeys) {
      const Range keys = withinBlock(seen);
      for (int64_t own = keys.begin / kStripRows; own * kStripRows < keys.end; ++own)
        score(own, first_ + (own + 1) * kStripRows < seen.end);
      for (int64_t row = 0; row < p_.count; ++row) weigh(row);
      int64_t row = 0;
      for (; row + 6 <= p_.count; row += 6) addValuesOfTile<6>(row);
      for (; row + 3 <= p_.count; row += 3) addValuesOfTile<3>(row);
      for (; row < p_.count; ++row) addValuesOfTile<1>(row);
    }
    for (int64_t row = 0; row < p_.count; ++row) finish(row);
  }

 private:
  using Floats = typename V::Floats;
  static constexpr int64_t kPages = 4, kKeys = kPages * kStripRows;
  // Values are summed two vectors at a time. Of 16-bit ones, those are the even and the odd.
  static constexpr int64_t kColumns = int64_t{2} * V::kLanes;
  // The exponential magnifies a score's rounding, so a wide head's is summed in parts.
  static constexpr int64_t kSummedAtOnce = 64;

  struct Softmax {
    float totals[kStripRows];  // Of the weights, by their place in a page.
    float largest;
  };

  // Counted from the block's first key.
  Range withinBlock(Range keys) const {
    const int64_t begin = std::clamp<int64_t>(keys.begin - first_, 0, kKeys);
    return {begin, std::clamp(keys.end - first_, begin, kKeys)};
  }

  int64_t offsetOf(int64_t own) const {
    return p_.pages[first_ / kStripRows + own] * p_.pageStride;
  }

  // Scores one of the block's pages, and fetches its values and the next one's keys meanwhile.
  void score(int64_t own, bool hasNext) {
    const std::byte* values = p_.values + offsetOf(own);
    page_.first = p_.keys + offsetOf(own);
    interleaveWords<V>(page_, 0, 0, page_.rowWords(), spare_,
                       hasNext ? p_.keys + offsetOf(own + 1) : values);
    Tile tile;
    tile.pitch = kKeys;
    tile.spanWords = kSummedAtOnce / Code::kSteps;
    tile.aheadStep = kLineBytes << kFractionBits;
    tile.strips[0].totals = scores_[0] + own * kStripRows;
    for (int64_t first = 0; first < p_.width; first += kChunk) {
      const int64_t at = first / Code::kSteps * kLineBytes;
      tile.words = ceilDiv(std::min(kChunk, p_.width - first), Code::kSteps);
      tile.isFirst = first == 0;
      tile.strips[0].words = spare_ + at;
      tile.strips[0].ahead = values + at;
      for (int64_t row = 0; row < p_.count; row += kMostTileRows) {
        const auto multiply = p_.count - row > kMostTileRows / 2
                                  ? multiplyTile<V, Code, kMostTileRows, 1>
                                  : multiplyTile<V, Code, kMostTileRows / 2, 1>;
        multiply(tile, queries_.at(first / kChunk, row), row, 0);
      }
    }
    values_[own] = values;
    if (padded_ == p_.width) return;
    std::byte* copy = spare_ + (1 + own) * padded_ * kLineBytes;
    std::memset(copy, 0, kStripRows * padded_ * sizeof(T));
    for (int64_t key = 0; key < kStripRows; ++key)
      std::memcpy(copy + key * padded_ * sizeof(T), values + key * page_.pitch, page_.pitch);
    values_[own] = copy;
  }

  // Turns a row's scores into weights, and shrinks what it has summed if they hold a new largest.
  void weigh(int64_t row) {
    const Range keys = withinBlock(p_.rows[row].keys);
    if (keys.size() == 0) return;
    float* __restrict scores = scores_[row];
    const float scale = p_.scale, cap = p_.softCap;
    for (int64_t key = 0; key < kKeys; ++key) scores[key] *= scale;
    if (cap != 0) {
      for (int64_t key = 0; key < kKeys; ++key) scores[key] = kernels::softCapped(scores[key], cap);
    }
    const auto begin = static_cast<int>(keys.begin), end = static_cast<int>(keys.end);
    if (keys.size() < kKeys) {
      for (int key = 0; key < kKeys; ++key)
        scores[key] = key >= begin && key < end ? scores[key] : -INFINITY;
    }

    // A NaN gives a NaN weight, whatever it does to the largest.
    Softmax& softmax = softmaxes_[row];
    Floats tops = V::spread(softmax.largest);
    PARTITA_UNROLLED for (int64_t key = 0; key < kKeys; key += V::kLanes) {
      const auto next = load<Floats>(scores + key);
      tops = next > tops ? next : tops;
    }
    float lanes[V::kLanes];
    store(lanes, tops);
    PARTITA_UNROLLED for (int half = V::kLanes / 2; half > 0; half /= 2) {
      PARTITA_UNROLLED for (int at = 0; at < half; ++at) lanes[at] =
          lanes[at + half] > lanes[at] ? lanes[at + half] : lanes[at];
    }
    const float largest = lanes[0];
    if (largest != softmax.largest) {
      const float decay = kernels::fastExp(softmax.largest - largest);
      softmax.largest = largest;
      for (float& total : softmax.totals) total *= decay;
      float* sums = sums_ + row * padded_;
      for (int64_t at = 0; at < padded_; at += V::kLanes)
        store(sums + at, load<Floats>(sums + at) * decay);
    }
    for (int64_t key = 0; key < kKeys; ++key) scores[key] = kernels::fastExp(scores[key] - largest);
    PARTITA_UNROLLED for (int64_t key = 0; key < kKeys; key += V::kLanes) {
      float* totals = softmax.totals + key % kStripRows;
      store(totals, load<Floats>(totals) + load<Floats>(scores + key));
    }
  }

  // No row reads a value that it does not see, which may be a NaN.
  template <int kRows>
  void addValuesOfTile(int64_t top) {
    const Range first = withinBlock(p_.rows[top].keys);
    const bool beginAlike = first.begin == withinBlock(p_.rows[top + kRows - 1].keys).begin;
    if (beginAlike) addValues<kRows>(top, first);
    for (int64_t row = top; row < top + kRows; ++row) {
      const Range own = withinBlock(p_.rows[row].keys);
      const Range rest{beginAlike ? first.end : own.begin, own.end};
      if (rest.size() > 0) addValues<1>(row, rest);
    }
  }

  template <int kRows>
  [[gnu::noinline]] void addValues(int64_t top, Range keys) {
    const int64_t padded = padded_, pitch = padded * sizeof(T);
    for (int64_t column = 0; column < padded; column += kColumns) {
      float* const out = sums_ + top * padded + column;
      Floats sums[kRows][2];
      PARTITA_UNROLLED for (int at = 0; at < 2 * kRows; ++at) sums[at / 2][at % 2] =
          load<Floats>(out + at / 2 * padded + at % 2 * V::kLanes);
      for (int64_t key = keys.begin; key < keys.end;) {
        const int64_t own = key / kStripRows, end = std::min(keys.end, (own + 1) * kStripRows);
        const std::byte* value = values_[own] + key % kStripRows * pitch + column * sizeof(T);
        for (const float* weights = scores_[top] + key; key < end;
             ++key, ++weights, value += pitch) {
          Floats right[2];
          PARTITA_UNROLLED for (int v = 0; v < 2; ++v) {
            const std::byte* words = value + v / Code::kSteps * sizeof(Floats);
            right[v] = Code::decode(load<typename V::Words>(words), v % Code::kSteps);
          }
          PARTITA_UNROLLED for (int at = 0; at < 2 * kRows; ++at) {
            Floats& sum = sums[at / 2][at % 2];
            sum = V::multiplyAdd(V::spread(weights[at / 2 * kKeys]), right[at % 2], sum);
          }
        }
      }
      PARTITA_UNROLLED for (int at = 0; at < 2 * kRows; ++at)
          store(out + at / 2 * padded + at % 2 * V::kLanes, sums[at / 2][at % 2]);
    }
  }

  void finish(int64_t row) {
    const Softmax& softmax = softmaxes_[row];
    float total = kernels::fastExp(p_.rows[row].sink - softmax.largest);
    for (const float part : softmax.totals) total += part;
    auto* out = reinterpret_cast<T*>(spare_);
    for (int64_t column = 0; column < padded_; column += kColumns) {
      const float* sums = sums_ + row * padded_ + column;
      float ordered[kColumns];
      for (int at = 0; at < V::kLanes; ++at) {
        ordered[Code::kSteps == 1 ? at : 2 * at] = sums[at];
        ordered[Code::kSteps == 1 ? at + V::kLanes : 2 * at + 1] = sums[at + V::kLanes];
      }
      for (int at = 0; at < kColumns; ++at) out[column + at] = T(ordered[at] / total);
    }
    std::memcpy(p_.rows[row].out, out, page_.pitch);
  }

  const PagedRows& p_;
  StoredRows page_;
  Operand<Code> queries_;
  int64_t padded_;
  float* sums_;
  std::byte* spare_;   // A strip, and padded copies of the values.
  int64_t first_ = 0;  // The block's first key.
  const std::byte* values_[kPages] = {};
  alignas(kLineBytes) float scores_[kMostPagedRows][kKeys];
  Softmax softmaxes_[kMostPagedRows];
};

template <class V>
void attend(const PagedRows& problem) {
  if (problem.type == DType::BF16) return PageWalk<V, Bf16Code<V>, BFloat16>(problem).run();
  if (problem.type == DType::F16) return PageWalk<V, F16Code<V>, Float16>(problem).run();
  PageWalk<V, Plain<V, InFloats<V>>, float>(problem).run();
}

}  // namespace partita::runtime::strips

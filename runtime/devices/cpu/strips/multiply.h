#pragma once

// Walks a product's tiles. Few rows read each word once, and decode it in registers. Many rows
// share a chunk that is decoded once. The arithmetic is the same.

#include "runtime/devices/cpu/strips/interleave.h"
#include "runtime/devices/cpu/strips/tile.h"

namespace partita::runtime::strips {

// Writes a strip that does not lie ready.
using MakeStrip = void (*)(const StoredRows& rows, int64_t strip, std::byte* out);

template <class V, class Code>
void decodeChunk(const std::byte* words, int64_t count, std::byte* out) {
  for (int64_t word = 0; word < count; ++word, words += kLineBytes) {
    PARTITA_UNROLLED for (int step = 0; step < Code::kSteps; ++step, out += kLineBytes) {
      PARTITA_UNROLLED for (int at = 0; at < kLineBytes; at += V::kLanes * kWordBytes)
          store(out + at, Code::decode(load<typename V::Words>(words + at), step));
    }
  }
}

template <class V, class Code>
class Walk {
 public:
  Walk(const StripProduct& product, const StripPart& part, MakeStrip make)
      : product_(product), part_(part), make_(make), operand_(product) {}

  void run() {
    const int64_t rows = product_.rows;
    if (rows == 1) return runIn<Code, 1>();
    if (rows == 2) return runIn<Code, 2>();
    if constexpr (V::kLanes == 4) {
      runIn<Decoded, 2>();
    } else if (rows <= 4 || rows == 7 || rows == 8) {
      runIn<Code, 4>();
    } else {
      runIn<Decoded, kMostTileRows>();
    }
  }

 private:
  // Only a zero point and the presence of scales set one format's tiles apart from another's.
  using Decoded =
      Plain<V, typename Code::Arithmetic,
            Code::kFormat == NarrowFormat::None || kHasZeros<Code> ? Code::kFormat
                                                                   : NarrowFormat::Int8>;
  static constexpr int64_t kValues = kValuesInWord<Code>;
  // How far ahead of its use a word is fetched.
  static constexpr int64_t kLeastAhead = 1024;

  // Twelve vectors of sums leave room for the factors in sixteen registers.
  static constexpr int stripsFor(int rows) {
    const int most = rows == 1 ? 8 : 12 / rows;
    return std::clamp<int>(most * V::kLanes / kStripRows, 1, kMostTileStrips);
  }

  template <class TileCode, int kRows>
  void runIn() {
    constexpr int kStrips = stripsFor(kRows);
    constexpr int64_t kSpread = Code::kSteps / TileCode::kSteps;
    alignas(kLineBytes)
        std::byte decoded[kStrips][kSpread == 1 ? 1 : kChunkUnits<Code> * kLineBytes];
    if (!part_.keepsOperand) prepare<V>(product_, operand_, kRows);
    const int64_t rows = product_.rows, depth = product_.depth(), tiles = ceilDiv(rows, kRows);
    const int64_t span = spanOf(product_.weights.narrow);
    // Several tiles fetch the next chunk between them.
    const int64_t ahead = tiles == 1 ? kLeastAhead : kChunk / kValues * kLineBytes;
    Tile tile;
    tile.spanWords = span / kValues * kSpread;
    tile.pitch = part_.pitch;
    tile.aheadStep = (kLineBytes << kFractionBits) / (tiles * kSpread);

    // A tile's strips lie far apart, so that each is one long stream. The last may be repeated.
    const int64_t rounds = ceilDiv(part_.strips, kStrips);
    for (int64_t round = 0; round < rounds; ++round) {
      const std::byte* strips[kStrips];
      for (int own = 0; own < kStrips; ++own) {
        const int64_t slot = own * rounds + round;
        strips[own] = stripAt(part_.firstStrip + std::min(slot, part_.strips - 1), own);
        tile.strips[own].totals = part_.totals + slot * kStripRows;
      }
      for (int64_t first = 0; first < depth; first += kChunk) {
        const int64_t count = std::min(kChunk, depth - first), words = ceilDiv(count, kValues);
        tile.words = words * kSpread;
        tile.isFirst = first == 0;
        for (int own = 0; own < kStrips; ++own) {
          TileStrip& strip = tile.strips[own];
          strip.words = strips[own] + first / kValues * kLineBytes;
          strip.ahead = strip.words + ahead;
          readSpans(strips[own], first, count, span, strip);
          if constexpr (kSpread > 1) {
            decodeChunk<V, Code>(strip.words, words, decoded[own]);
            strip.words = decoded[own];
          }
        }
        for (int64_t row = 0, reach = 0; row < rows;
             row += kRows, reach += tile.words * tile.aheadStep) {
          const auto* units = operand_.at(first / kChunk, row);
          if (kRows == kMostTileRows && first + count == depth)
            fetchWanted<kStrips>(row, round, rounds);
          if (kRows == kMostTileRows && rows - row <= kRows / 2) {
            multiplyTile<V, TileCode, kRows == kMostTileRows ? kRows / 2 : kRows, kStrips>(
                tile, units, row, reach);
          } else {
            multiplyTile<V, TileCode, kRows, kStrips>(tile, units, row, reach);
          }
        }
      }
    }
    applyRowFactors();
  }

  template <int kStrips>
  void fetchWanted(int64_t top, int64_t round, int64_t rounds) const {
    for (const std::byte* array : part_.wanted) {
      for (int own = 0; array != nullptr && own < kStrips; ++own) {
        const std::byte* first = array + (own * rounds + round) * kStripRows * part_.wantedWidth;
        for (int64_t row = top; row < top + kMostTileRows; ++row)
          __builtin_prefetch(first + row * part_.wantedPitch, 0, 2);
      }
    }
  }

  // It divides both a chunk and a group.
  static int64_t spanOf(const NarrowRows& narrow) {
    // Twice as many products of 8 and 16 bits would only just fit an int32.
    constexpr int64_t kLongestScaled = 256;
    static_assert(kChunk % kLongestScaled == 0);
    if constexpr (Code::kFormat == NarrowFormat::None) return kChunk;
    if constexpr (codeBits(Code::kFormat) == 4) return kNarrowGroup;
    return narrow.groups() == 1 ? kLongestScaled
                                : std::min(kLongestScaled, narrow.group & -narrow.group);
  }

  const std::byte* stripAt(int64_t index, int own) const {
    const StoredRows& weights = product_.weights;
    if (!product_.isReversed && index < weights.strips) return weights.stripAt(index);
    const int64_t bytes =
        (product_.isReversed ? roundUp(weights.count, kStripRows) : weights.rowWords()) *
        kLineBytes;
    std::byte* made = threadBytes(ThreadBuffer::Strips, kMostTileStrips * bytes) + own * bytes;
    make_(weights, index, made);
    return made;
  }

  void readSpans(const std::byte* words, int64_t first, int64_t count, int64_t span,
                 TileStrip& strip) const {
    if constexpr (Code::kFormat != NarrowFormat::None) {
      const NarrowRows& narrow = product_.weights.narrow;
      const std::byte* scaleWords = words + narrow.codeBytes() * kStripRows;
      // The next strip's scales come last in its stream, and are needed first.
      const int64_t toNext = product_.weights.pitch * kStripRows;
      constexpr int64_t kInWord = kWordBytes / scaleBytes(Code::kFormat);
      const int64_t group = codeBits(Code::kFormat) == 4 ? kNarrowGroup : narrow.group;
      GroupScales* out = strip.spans;
      for (int64_t at = first; at < first + count; at += kInWord * span) {
        const int64_t word = group == narrow.columns ? 0 : at / (kInWord * group);
        const std::byte* line = scaleWords + word * kLineBytes;
        __builtin_prefetch(line + toNext);
        PARTITA_UNROLLED for (int place = 0; place < kInWord; ++place)
            readScales<V, Code::kFormat>(line, place, *out++);
      }
    }
  }

  void applyRowFactors() const {
    if constexpr (Code::kValuesInStep == 2 || Code::kGain != 1) {
      for (int64_t row = 0; row < product_.rows; ++row) {
        float* totals = part_.totals + row * part_.pitch;
        const float factor = operand_.factors[row];
        for (int64_t at = 0; at < part_.strips * kStripRows; ++at) totals[at] *= factor;
      }
    }
  }

  const StripProduct& product_;
  const StripPart& part_;
  MakeStrip make_;
  Operand<Code> operand_;
};

template <class V, class Code, class Pairs = Code>
void multiplyIn(const StripProduct& product, const StripPart& part) {
  if constexpr (Code::kFormat != NarrowFormat::None) {
    if (product.isReversed)
      return Walk<V, Plain<V, InFloats<V>>>(product, part, widenColumns<V, Code>).run();
  }
  if (product.weights.type == DType::BF16)
    return Walk<V, Pairs>(product, part, interleave<V>).run();
  Walk<V, Code>(product, part, interleave<V>).run();
}

template <class V>
void multiply(const StripProduct& product, const StripPart& part) {
  switch (product.weights.narrow.format) {
    case NarrowFormat::Int8:
      return multiplyIn<V, Int8Code<V>, Int8Pairs<V>>(product, part);
    case NarrowFormat::Int4:
      return multiplyIn<V, Int4Code<V>, Int4Pairs<V>>(product, part);
    case NarrowFormat::Fp8:
      return multiplyIn<V, Fp8Code<V>>(product, part);
    case NarrowFormat::Mxfp4:
      return multiplyIn<V, Mxfp4Code<V, Int8Code<V>>, Mxfp4Code<V, Int8Pairs<V>>>(product, part);
    case NarrowFormat::None:
      break;
  }
  if (product.weights.type == DType::BF16) return multiplyIn<V, Bf16Code<V>>(product, part);
  if (product.weights.type == DType::F16) return multiplyIn<V, F16Code<V>>(product, part);
  multiplyIn<V, Plain<V, InFloats<V>>>(product, part);
}

}  // namespace partita::runtime::strips

#pragma once

// The innermost loop: a few rows times a few strips, over one chunk, with the sums in registers.

#include "runtime/devices/cpu/strips/operand.h"

namespace partita::runtime::strips {

// A span is the values that are summed before they are scaled and added to the totals.
constexpr int64_t kMostSpans = kChunk / kNarrowGroup;
// Distances ahead count such fractions of a byte.
constexpr int kFractionBits = 8;

struct TileStrip {
  const std::byte* words;
  const std::byte* ahead;  // Memory that is fetched meanwhile.
  float* totals;
  GroupScales spans[kMostSpans];
};

struct Tile {
  TileStrip strips[kMostTileStrips];
  int64_t words, spanWords;
  int64_t pitch;      // Of the totals.
  int64_t aheadStep;  // For each word.
  bool isFirst;       // The totals hold nothing yet.
};

template <class V, class Code, int kRows, int kStrips>
[[gnu::noinline]] void multiplyTile(const Tile& tile, const typename Code::Unit* operand,
                                    int64_t firstRow, int64_t reach) {
  using Vector = typename Code::Vector;
  using Floats = typename V::Floats;
  constexpr int kParts = kStripRows / V::kLanes, kVectors = kStrips * kParts;
  constexpr int64_t kPitch = kOperandPitch<Code>;
  const typename Code::Unit* units = operand;
  const std::byte *words[kStrips], *ahead[kStrips];
  PARTITA_UNROLLED for (int strip = 0; strip < kStrips; ++strip) {
    words[strip] = tile.strips[strip].words;
    ahead[strip] = tile.strips[strip].ahead;
  }
  const int64_t end = tile.words * kLineBytes, spanBytes = tile.spanWords * kLineBytes;
  const int64_t aheadStep = tile.aheadStep, pitch = tile.pitch;

  for (int64_t at = 0, span = 0; at < end; ++span) {
    Vector sums[kRows][kVectors];
    PARTITA_UNROLLED for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] =
        Vector{};
    const int64_t spanEnd = std::min(at + spanBytes, end);
    do {
      // Several strips share these.
      Vector lefts[kRows][Code::kSteps];
      PARTITA_UNROLLED for (int i = 0; kStrips > 1 && i < kRows * Code::kSteps; ++i)
          lefts[i % kRows][i / kRows] = Code::spread(units[i % kRows * kPitch + i / kRows]);
      PARTITA_UNROLLED for (int strip = 0; strip < kStrips; ++strip) {
        __builtin_prefetch(ahead[strip] + (reach >> kFractionBits));
        const std::byte* line = words[strip] + at;
        typename V::Words parts[kParts];
        PARTITA_UNROLLED for (int part = 0; part < kParts; ++part) parts[part] =
            load<typename V::Words>(line + part * sizeof(Vector));
        PARTITA_UNROLLED for (int step = 0; step < Code::kSteps; ++step) {
          PARTITA_UNROLLED for (int row = 0; row < kRows; ++row) {
            const Vector left =
                kStrips > 1 ? lefts[row][step] : Code::spread(units[row * kPitch + step]);
            PARTITA_UNROLLED for (int part = 0; part < kParts; ++part) {
              Vector& sum = sums[row][strip * kParts + part];
              sum = Code::addProduct(left, Code::decode(parts[part], step), sum);
            }
          }
        }
      }
      at += kLineBytes;
      units += Code::kSteps;
      reach += aheadStep;
    } while (at < spanEnd);

    const bool isFirst = tile.isFirst && span == 0;
    PARTITA_UNROLLED for (int v = 0; v < kVectors; ++v) {
      const TileStrip& strip = tile.strips[v / kParts];
      const int lane = v % kParts * V::kLanes;
      float* totals = strip.totals + firstRow * pitch + lane;
      PARTITA_UNROLLED for (int row = 0; row < kRows; ++row, totals += pitch) {
        Floats sum = Code::asFloats(sums[row][v]);
        if constexpr (kHasZeros<Code>) {
          const auto lessSum = load<float>(operand + row * kPitch + kChunkUnits<Code> + span);
          sum =
              V::multiplyAdd(V::spread(lessSum), load<Floats>(strip.spans[span].zeros + lane), sum);
        }
        const Floats total = isFirst ? Floats{} : load<Floats>(totals);
        if constexpr (Code::kFormat == NarrowFormat::None) {
          store(totals, total + sum);
        } else {
          store(totals, V::multiplyAdd(sum, load<Floats>(strip.spans[span].scales + lane), total));
        }
      }
    }
  }
}

}  // namespace partita::runtime::strips

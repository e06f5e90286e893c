#pragma once

// Makes strips of plain rows, and of a narrow weight's columns.

#include "runtime/devices/cpu/strips/codes.h"

namespace partita::runtime::strips {

// The words [begin, end) of a strip's rows, which are plain. As many bytes are fetched from
// `ahead`, since the processor does not see one stream in sixteen short ones.
template <class V>
void interleaveWords(const StoredRows& rows, int64_t strip, int64_t begin, int64_t end,
                     std::byte* out, const std::byte* ahead) {
  using Words = typename V::Words;
  const std::byte* first = rows.stripAt(strip);
  const int64_t count = std::min(kStripRows, rows.count - strip * kStripRows);
  const int64_t pitch = rows.pitch, rowBytes = rows.rowBytes();
  const int64_t wholeWords = count == kStripRows ? std::min(end, rowBytes / kWordBytes) : 0;
  const int64_t rest = begin + std::max<int64_t>(wholeWords - begin, 0) / 4 * 4;
  for (int64_t word = begin; word < rest; word += 4, out += 4 * kLineBytes) {
    PARTITA_UNROLLED for (int line = 0; line < 4; ++line)
        __builtin_prefetch(ahead + (word + line) * kLineBytes, 0, 2);
    PARTITA_UNROLLED for (int lane = 0; lane < kStripRows; lane += V::kLanes) {
      Words quads[4];
      PARTITA_UNROLLED for (int row = 0; row < 4; ++row) quads[row] =
          V::loadQuads(first + (lane + row) * pitch + word * kWordBytes, 4 * pitch);
      PARTITA_UNROLLED for (int line = 0; line < 4; ++line) {
        store(out + line * kLineBytes + lane * kWordBytes,
              V::zip(V::zip(quads[0], quads[2], line / 2), V::zip(quads[1], quads[3], line / 2),
                     line % 2));
      }
    }
  }
  for (int64_t word = rest; word < end; ++word, out += kLineBytes) {
    std::memset(out, 0, kLineBytes);
    const bool isWhole = (word + 1) * kWordBytes <= rowBytes;
    for (int64_t row = 0; row < count; ++row) {
      const std::byte* from = first + row * pitch + word * kWordBytes;
      std::byte* to = out + row * kWordBytes;
      isWhole ? store(to, load<uint32_t>(from)) : store(to, load<uint16_t>(from));
    }
  }
}

template <class V>
void interleave(const StoredRows& rows, int64_t strip, std::byte* out) {
  interleaveWords<V>(rows, strip, 0, rows.rowWords(), out, rows.stripAt(strip + 1));
}

// Some words of a strip: where they lie if it is packed, and otherwise in `spare`.
template <class V>
const std::byte* wordsOf(const StoredRows& rows, int64_t strip, int64_t begin, int64_t end,
                         std::byte* spare) {
  if (strip < rows.strips) return rows.stripAt(strip) + begin * kLineBytes;
  interleaveWords<V>(rows, strip, begin, end, spare, rows.stripAt(strip));
  return spare;
}

// The strip of floats whose rows are sixteen columns of a narrow weight.
template <class V, class Code>
void widenColumns(const StoredRows& rows, int64_t strip, std::byte* out) {
  using Floats = typename V::Floats;
  constexpr int64_t kWords = kStripRows / Code::kSteps;
  constexpr int64_t kScalesInWord = kWordBytes / scaleBytes(Code::kFormat);
  const int64_t group = strip * kStripRows / rows.narrow.group;
  const int64_t scaleWord = rows.narrow.codeBytes() / kWordBytes + group / kScalesInWord;
  alignas(kLineBytes) std::byte spare[kWords * kLineBytes];
  alignas(kLineBytes) float values[kStripRows][kStripRows];
  const StoredRows columns{.first = reinterpret_cast<const std::byte*>(values),
                           .count = kStripRows,
                           .length = kStripRows,
                           .pitch = kLineBytes};
  for (int64_t stored = 0; stored * kStripRows < rows.count; ++stored) {
    GroupScales scales;
    readScales<V, Code::kFormat>(wordsOf<V>(rows, stored, scaleWord, scaleWord + 1, spare),
                                 static_cast<int>(group % kScalesInWord), scales);
    const std::byte* words = wordsOf<V>(rows, stored, strip * kWords, (strip + 1) * kWords, spare);
    for (int lane = 0; lane < kStripRows; lane += V::kLanes) {
      PARTITA_UNROLLED for (int column = 0; column < kStripRows; ++column) {
        const int step = column % Code::kSteps;
        const std::byte* word = words + column / Code::kSteps * kLineBytes + lane * kWordBytes;
        Floats level =
            Code::decode(load<typename V::Words>(word), step) * (Code::gainOf(step) * Code::kGain);
        if constexpr (kHasZeros<Code>) level -= load<Floats>(scales.zeros + lane);
        store(values[column] + lane, level * load<Floats>(scales.scales + lane));
      }
    }
    interleave<V>(columns, 0, out + stored * sizeof(values));
  }
}

}  // namespace partita::runtime::strips

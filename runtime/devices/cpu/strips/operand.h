#pragma once

// The left operand as the tiles read it: [chunk, row, unit], with a unit for each step. After a
// chunk's units come the sums of its groups, for codes with a zero point.

#include "runtime/devices/cpu/strips/codes.h"

namespace partita::runtime::strips {

// The values of a sum that a tile takes at once. So much of a strip stays near while tiles pass it.
constexpr int64_t kChunk = 768;

template <class Code>
constexpr int64_t kChunkUnits = kChunk / Code::kValuesInStep;
// An odd number of cache lines, so that the rows fall in all of a cache's sets.
template <class Code>
constexpr int64_t kOperandPitch = kChunkUnits<Code> + 3 * kStripRows;
static_assert(kChunk / kNarrowGroup <= 3 * kStripRows);

template <class Code>
struct Operand {
  using Unit = typename Code::Unit;

  explicit Operand(const StripProduct& product)
      : rows(product.rows + kMostTileRows - 1),
        units(threadArray<Unit>(ThreadBuffer::Operand,
                                ceilDiv(product.depth(), kChunk) * rows * kOperandPitch<Code>)),
        factors(threadArray<float>(ThreadBuffer::RowFactors, rows)) {}

  Unit* at(int64_t chunk, int64_t row) const {
    return units + (chunk * rows + row) * kOperandPitch<Code>;
  }

  int64_t rows;  // With those that fill the last tile.
  Unit* units;
  float* factors;  // Of each row's totals.
};

template <class V, class T>
void widenValues(const T* __restrict from, int64_t count, float* __restrict to) {
  for (int64_t at = 0; at < count; ++at) to[at] = static_cast<float>(from[at]);
}

// The lanes' order is fixed, so that all vector units agree.
template <class V>
float sumOfGroup(const float* values) {
  using Quad = float __attribute__((vector_size(16)));
  Quad sum = load<Quad>(values);
  PARTITA_UNROLLED for (int at = 4; at < kNarrowGroup; at += 4) sum += load<Quad>(values + at);
  return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

template <class V, class Code>
void storeGroupSums(const float* values, int64_t count, typename Code::Unit* units) {
  if constexpr (kHasZeros<Code>) {
    for (int64_t group = 0; group < count / kNarrowGroup; ++group)
      store(units + kChunkUnits<Code> + group, -sumOfGroup<V>(values + group * kNarrowGroup));
  }
}

template <class V, class Code, class T>
void prepareFloats(const T* from, int64_t depth, const Operand<Code>& operand, int64_t row) {
  operand.factors[row] = Code::kGain;
  for (int64_t first = 0; first < depth; first += kChunk) {
    const int64_t count = std::min(kChunk, depth - first), padded = roundUp(count, kNarrowGroup);
    float* units = operand.at(first / kChunk, row);
    widenValues<V>(from + first, count, units);
    for (int64_t at = count; at < padded; ++at) units[at] = 0;
    storeGroupSums<V, Code>(units, padded, units);
    if constexpr (Code::gainOf(1) != 1) {
      for (int64_t at = 0; at < padded; at += Code::kSteps) {
        PARTITA_UNROLLED for (int step = 0; step < Code::kSteps; ++step) units[at + step] *=
            Code::gainOf(step);
      }
    }
  }
}

// A row with a NaN or an infinity gets such a factor.
template <class V, class Code>
void preparePairs(const BFloat16* from, int64_t depth, const Operand<Code>& operand, int64_t row) {
  constexpr float kLargestLevel = 32767, kRounder = 0x1.8p23F;
  constexpr uint16_t kLeastBits = 0x0800;  // Below this, the levels' step has no reciprocal.
  uint16_t largestBits = kLeastBits;
  for (int64_t at = 0; at < depth; ++at)
    largestBits = std::max<uint16_t>(largestBits, from[at].bits & 0x7fffU);
  const auto largest = std::bit_cast<float>(uint32_t{largestBits} << 16);
  const float toLevel = kLargestLevel / largest;
  operand.factors[row] = largest / kLargestLevel * Code::kGain;
  for (int64_t first = 0; first < depth; first += kChunk) {
    const int64_t count = std::min(kChunk, depth - first), padded = roundUp(count, kNarrowGroup);
    float levels[kChunk];
    uint16_t bits[kChunk];
    widenValues<V>(from + first, count, levels);
    for (int64_t at = count; at < padded; ++at) levels[at] = 0;
    for (int64_t at = 0; at < padded; ++at) {
      const float rounded = levels[at] * toLevel + kRounder;
      bits[at] = static_cast<uint16_t>(std::bit_cast<uint32_t>(rounded));
      levels[at] = rounded - kRounder;
    }
    int32_t* units = operand.at(first / kChunk, row);
    storeGroupSums<V, Code>(levels, padded, units);
    // Eight values at a time, which is one shuffle.
    using Eight = uint16_t __attribute__((vector_size(16)));
    for (int64_t at = 0; at < padded; at += 8) {
      const auto v = load<Eight>(bits + at);
      store(units + at / 2, Code::kSteps == 4
                                ? Eight{v[0], v[4], v[1], v[5], v[2], v[6], v[3], v[7]}
                                : Eight{v[0], v[2], v[1], v[3], v[4], v[6], v[5], v[7]});
    }
  }
}

template <class V, class Code>
void prepare(const StripProduct& product, const Operand<Code>& operand, int64_t tileRows) {
  const int64_t depth = product.depth();
  for (int64_t row = 0; row < product.rows; ++row) {
    const int64_t at = row * product.pitchA;
    if constexpr (Code::kValuesInStep == 2) {
      preparePairs<V>(static_cast<const BFloat16*>(product.a) + at, depth, operand, row);
    } else if (product.weights.type == DType::F32) {
      prepareFloats<V>(static_cast<const float*>(product.a) + at, depth, operand, row);
    } else if (product.weights.type == DType::BF16) {
      prepareFloats<V>(static_cast<const BFloat16*>(product.a) + at, depth, operand, row);
    } else {
      prepareFloats<V>(static_cast<const Float16*>(product.a) + at, depth, operand, row);
    }
  }
  // What is left there from another product may be subnormal, and so slow.
  const int64_t unused = roundUp(product.rows, tileRows) - product.rows;
  for (int64_t chunk = 0; unused > 0 && chunk * kChunk < depth; ++chunk)
    std::memset(operand.at(chunk, product.rows), 0, unused * kOperandPitch<Code> * kWordBytes);
}

}  // namespace partita::runtime::strips

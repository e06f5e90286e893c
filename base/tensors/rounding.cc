#include "base/tensors/rounding.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/layout/shape.h"
#include "base/tensors/float8.h"
#include "base/tensors/half.h"

namespace partita {
namespace {

// Sums in lanes keep one order on every machine.
using Lanes = float __attribute__((vector_size(16)));
constexpr int64_t kLanes = sizeof(Lanes) / sizeof(float);
using Group = std::array<Lanes, kNarrowGroup / kLanes>;

Lanes least(Lanes a, Lanes b) { return a < b ? a : b; }
Lanes most(Lanes a, Lanes b) { return a > b ? a : b; }
float sumOf(Lanes lanes) { return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]); }

// To nearest, ties to even, in a form that compilers vectorise. It is exact below 2^22.
template <class Real>
Real nearestInteger(Real value) {
  constexpr float kDropsFraction = 0x1.8p23F;
  return value + kDropsFraction - kDropsFraction;
}

// Infinite or NaN if any value is. The bits of magnitudes are ordered as their numbers are.
float largestMagnitude(std::span<const float> values) {
  int32_t largest = 0;
  for (const float value : values)
    largest = std::max(largest, std::bit_cast<int32_t>(value) & INT32_MAX);
  return std::bit_cast<float>(largest);
}

// 0 for a scale too small to have one, whose values then become 0.
float inverseOf(float scale) { return std::isnormal(scale) ? 1 / scale : 0; }

void roundToBytes(const NarrowRows& rows, std::span<const float> values, int64_t index,
                  uint8_t* row) {
  constexpr float kLargestInt8 = 127;
  const bool isInteger = rows.format == NarrowFormat::Int8;
  const float scale = largestMagnitude(values) / (isInteger ? kLargestInt8 : Float8E4M3::kLargest);
  const float inverse = inverseOf(scale);
  uint8_t* codes = row + index * rows.group;
  if (isInteger) {
    std::ranges::transform(values, codes, [inverse](float value) {
      return static_cast<uint8_t>(static_cast<int32_t>(nearestInteger(value * inverse)));
    });
  } else {
    std::ranges::transform(values, codes,
                           [inverse](float value) { return Float8E4M3(value * inverse).bits; });
  }
  setScaleBits(rows, row, index, std::bit_cast<uint32_t>(scale));
}

constexpr float kLargestInt4Code = 15;

// A scale and a zero point, with how much of a group's sum of squares they account for.
struct Fit {
  float scale = 0, zero = 0, explained = -1;
};

Lanes levelsOf(Lanes values, float inverse, float zero) {
  const Lanes lowest = Lanes{} - zero;
  return least(most(nearestInteger(values * inverse), lowest), lowest + kLargestInt4Code);
}

// Takes the levels that `inverse` gives, and the scale that suits them best.
Fit fitOf(const Group& group, float inverse, float zero) {
  Lanes products{}, squares{};
  for (const Lanes values : group) {
    const Lanes levels = levelsOf(values, inverse, zero);
    products += levels * values;
    squares += levels * levels;
  }
  const float product = sumOf(products), scale = product / sumOf(squares);
  return {scale, zero, product * scale};
}

// The least squared error among the two zero points that fit the range, and scales around it.
Fit searchInt4(const Group& values, float low, float high) {
  constexpr std::array kStretches = {0.98F, 1.01F, 1.04F, 1.075F, 1.12F};
  const float inverse = kLargestInt4Code / (high - low);
  const float below = std::min(std::floor(-low * inverse), kLargestInt4Code - 1);
  Fit best;
  for (const float zero : {below, below + 1}) {
    for (const float stretch : kStretches) {
      const Fit fit = fitOf(values, inverse * stretch, zero);
      if (fit.explained > best.explained) best = fit;
    }
  }
  return best;
}

bool roundToInt4(const NarrowRows& rows, const Group& values, int64_t index, uint8_t* row) {
  constexpr float kLeastSpan = 0x1p-24F, kLargestSpan = 0x1p19F;
  constexpr int32_t kCodes = 16;
  Lanes lows{}, highs{};
  for (const Lanes some : values) {
    lows = least(lows, some);
    highs = most(highs, some);
  }
  const float low = std::min({lows[0], lows[1], lows[2], lows[3]});
  const float high = std::max({highs[0], highs[1], highs[2], highs[3]});
  if (high - low < kLeastSpan) return true;
  if (high - low > kLargestSpan) return false;
  const Fit fit = searchInt4(values, low, high);
  // The nearest f16 whose low bits are the zero point.
  const auto zero = static_cast<int32_t>(fit.zero);
  const int32_t above = std::max(Float16(fit.scale).bits - zero + kCodes / 2, 0);
  const auto word = static_cast<uint32_t>(above / kCodes * kCodes + zero);
  const float inverse = inverseOf(int4Scale(word));
  uint8_t* pairs = row + index * kNarrowGroup / 2;
  for (const Lanes some : values) {
    const Lanes codes = levelsOf(some, inverse, fit.zero) + fit.zero;
    *pairs++ = static_cast<uint8_t>(codes[0] + codes[1] * kCodes);
    *pairs++ = static_cast<uint8_t>(codes[2] + codes[3] * kCodes);
  }
  setScaleBits(rows, row, index, word);
  return true;
}

// The scale is the power of two that brings the largest value to from 4 to 8, as the OCP's
// specification has it. Values beyond 6 saturate.
void roundToMxfp4(const NarrowRows& rows, std::span<const float> values, int64_t index,
                  uint8_t* row) {
  constexpr uint32_t kSign = 8;
  const uint32_t exponent = std::bit_cast<uint32_t>(largestMagnitude(values)) >> 23;
  const uint32_t scale = std::max(exponent, 3U) - 2;
  const float inverse = 1 / e8m0Value(scale);
  for (int64_t at = 0; at < std::ssize(values); ++at) {
    const float level = std::abs(values[at]) * inverse;
    uint32_t code = 0;
    for (uint32_t next = 1; next < kSign; ++next)
      code += 2 * level > e2m1Value(next - 1) + e2m1Value(next) ? 1 : 0;
    setCode(rows, row, index * kNarrowGroup + at, values[at] < 0 ? code | kSign : code);
  }
  setScaleBits(rows, row, index, scale);
}

}  // namespace

NarrowRows narrowRowsOf(NarrowFormat format, int64_t columns) {
  const int64_t padded = roundUp(std::max<int64_t>(columns, 1), kNarrowGroup);
  return {format, padded, codeBits(format) == 4 ? kNarrowGroup : padded};
}

bool roundRow(const NarrowRows& rows, std::span<const float> values, uint8_t* row) {
  std::memset(row, 0, rows.rowBytes());
  if (!std::isfinite(largestMagnitude(values))) return false;
  for (int64_t first = 0, index = 0; first < std::ssize(values); first += rows.group, ++index) {
    const auto own = values.subspan(first, std::min(rows.group, std::ssize(values) - first));
    if (codeBits(rows.format) == 8) {
      roundToBytes(rows, own, index, row);
    } else if (rows.format == NarrowFormat::Mxfp4) {
      roundToMxfp4(rows, own, index, row);
    } else {
      Group group{};
      std::memcpy(group.data(), own.data(), own.size_bytes());
      if (!roundToInt4(rows, group, index, row)) return false;
    }
  }
  return true;
}

void setCode(const NarrowRows& rows, uint8_t* row, int64_t column, uint32_t code) {
  if (codeBits(rows.format) == 8) {
    row[column] = static_cast<uint8_t>(code);
    return;
  }
  const int64_t shift = column % 2 * 4;
  row[column / 2] = static_cast<uint8_t>((row[column / 2] & 0xf0U >> shift) | code << shift);
}

void setScaleBits(const NarrowRows& rows, uint8_t* row, int64_t index, uint32_t bits) {
  const int64_t width = scaleBytes(rows.format);
  std::memcpy(row + rows.codeBytes() + index * width, &bits, width);
}

}  // namespace partita

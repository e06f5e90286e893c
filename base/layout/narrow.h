#pragma once

// How a narrow weight lies in memory, and what its bits mean. GPU kernels include this too.

#include <bit>
#include <cstdint>

namespace partita {

// A value is its code's level times the scale of its group of columns, rounded to f32.
enum class NarrowFormat {
  None,
  Int8,   // Levels from -127 to 127, and f32 scales.
  Int4,   // The level is the code less a zero point: the low four bits of the scale, an f16.
  Fp8,    // E4M3 levels, and f32 scales.
  Mxfp4,  // E2M1 levels, and E8M0 scales.
};

constexpr const char* nameOf(NarrowFormat format) {
  // clang-format off
  switch (format) {
    case NarrowFormat::None:  return "none";
    case NarrowFormat::Int8:  return "int8";
    case NarrowFormat::Int4:  return "int4";
    case NarrowFormat::Fp8:   return "fp8";
    case NarrowFormat::Mxfp4: return "mxfp4";
  }
  // clang-format on
  return nullptr;
}

// Of two four-bit codes in a byte, the low one comes first.
constexpr int64_t codeBits(NarrowFormat format) {
  return format == NarrowFormat::Int4 || format == NarrowFormat::Mxfp4 ? 4 : 8;
}
constexpr int64_t scaleBytes(NarrowFormat format) {
  return format == NarrowFormat::Int4 ? 2 : format == NarrowFormat::Mxfp4 ? 1 : 4;
}

// The group of the four-bit formats. Every row is padded to a multiple of it, with values of 0.
constexpr int64_t kNarrowGroup = 32;

constexpr float e2m1Value(uint32_t code) {
  const uint32_t magnitude = code & 7U;
  const uint32_t bits = magnitude < 2 ? magnitude * 0x3f000000U : (magnitude + 252U) << 22;
  return std::bit_cast<float>(bits | (code & 8U) << 28);
}
// Loading refuses the codes and scales that stand for NaN or infinity, so these three ignore them.
constexpr float e4m3Value(uint32_t code) {
  return std::bit_cast<float>((code & 0x7fU) << 20 | (code & 0x80U) << 24) * 0x1p120F;
}
constexpr float e8m0Value(uint32_t code) {
  return std::bit_cast<float>(code == 0 ? 0x00400000U : code << 23);
}
constexpr float int4Scale(uint32_t word) {  // It is never negative.
  return std::bit_cast<float>(word << 13) * 0x1p112F;
}
constexpr int32_t int4Zero(uint32_t word) { return static_cast<int32_t>(word & 15U); }

// Each row of a matrix holds its codes and then its scales, and starts at a multiple of 16 bytes.
// So rows can be sliced, joined and gathered as plain bytes.
struct NarrowRows {
  NarrowFormat format = NarrowFormat::None;
  int64_t columns = 0;  // With the padding.
  // The columns that share a scale; all of them, if a row has one scale. The last group may be
  // short. Products are given only multiples of kNarrowGroup.
  int64_t group = 0;

  constexpr bool isNarrow() const { return format != NarrowFormat::None; }
  constexpr int64_t codeBytes() const { return columns * codeBits(format) / 8; }
  constexpr int64_t groups() const { return (columns + group - 1) / group; }
  constexpr int64_t rowBytes() const {
    return (codeBytes() + groups() * scaleBytes(format) + 15) / 16 * 16;
  }
  constexpr double bytesPerValue() const {
    return static_cast<double>(rowBytes()) / static_cast<double>(columns);
  }

  constexpr uint32_t codeAt(const uint8_t* row, int64_t column) const {
    return codeBits(format) == 8 ? row[column] : row[column / 2] >> (column % 2 * 4) & 15U;
  }
  // Of the group with that index.
  constexpr uint32_t scaleBitsAt(const uint8_t* row, int64_t index) const {
    const uint8_t* first = row + codeBytes() + index * scaleBytes(format);
    uint32_t bits = 0;
    for (int64_t at = scaleBytes(format); at-- > 0;) bits = bits << 8 | first[at];
    return bits;
  }
  constexpr float valueOf(uint32_t code, uint32_t scale) const {
    switch (format) {
      case NarrowFormat::Int4:
        return static_cast<float>(static_cast<int32_t>(code) - int4Zero(scale)) * int4Scale(scale);
      case NarrowFormat::Mxfp4:
        return e2m1Value(code) * e8m0Value(scale);
      case NarrowFormat::Fp8:
        return e4m3Value(code) * std::bit_cast<float>(scale);
      default:
        return static_cast<float>(static_cast<int8_t>(code)) * std::bit_cast<float>(scale);
    }
  }
  constexpr float valueAt(const uint8_t* row, int64_t column) const {
    return valueOf(codeAt(row, column), scaleBitsAt(row, column / group));
  }

  bool operator==(const NarrowRows&) const = default;
};

}  // namespace partita

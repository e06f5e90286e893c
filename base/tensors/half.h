#pragma once

#include <bit>
#include <cstdint>

namespace partita {

// The two 16-bit float formats, as storage. Both round to nearest, ties to even.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const bool isNan = (word & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<uint16_t>(isNan ? 0x7fc0U : (word + 0x7fffU + (word >> 16 & 1U)) >> 16);
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

struct Float16 {
  uint16_t bits;

  Float16() = default;
  explicit Float16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffffU;
    uint32_t half = 0;
    if (magnitude > 0x7f800000U) {
      half = 0x7e00U;
    } else if (magnitude >= 0x47800000U) {
      half = 0x7c00U;
    } else if (magnitude < 0x38800000U) {
      // Adding 0.5 lets the hardware round to the subnormals' spacing of 2^-24.
      half = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
    } else {
      half = (magnitude - 0x38000000U + 0xfffU + (magnitude >> 13 & 1U)) >> 13;
    }
    bits = static_cast<uint16_t>(half | (word >> 16 & 0x8000U));
  }
  explicit operator float() const {
    const uint32_t magnitude = bits & 0x7fffU;
    const uint32_t word =
        magnitude >= 0x7c00U
            ? magnitude << 13 | 0x7f800000U
            : std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude << 13) * 0x1p112F);
    return std::bit_cast<float>(word | (bits & 0x8000U) << 16);
  }
};

}  // namespace partita

#pragma once

// The two 8-bit float formats, as storage, on the host and on a GPU. Both round to nearest, ties to
// even, keep NaN, and turn what is beyond their range, infinity too, into their largest number.

#include <cstdint>

#ifdef __CUDACC__
#define PARTITA_FLOAT8_INLINE __host__ __device__ __forceinline__
#else
#define PARTITA_FLOAT8_INLINE inline __attribute__((always_inline))
#endif

namespace partita {

template <int kExponentBits>
struct Float8 {
  static constexpr float kLargest = kExponentBits == 4 ? 448 : 57344;

  uint8_t bits;

  Float8() = default;

  PARTITA_FLOAT8_INLINE explicit Float8(float value) {
#if __CUDA_ARCH__ >= 890
    uint16_t pair;
    if constexpr (kExponentBits == 4) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
    } else {
      asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
    }
    bits = static_cast<uint8_t>(pair);
#else
    const uint32_t word = wordOf(value), magnitude = word & 0x7fffffffU;
    const uint32_t largest = wordOf(kLargest), held = magnitude < largest ? magnitude : largest;
    // In a sum with this number, the hardware rounds to the subnormals' spacing.
    constexpr uint32_t kRounder = kLeastNormal + (kDroppedBits << 23);
    const uint32_t subnormal = wordOf(floatOf(held) + floatOf(kRounder)) - kRounder;
    const uint32_t nudge = (1U << (kDroppedBits - 1)) - 1 + (held >> kDroppedBits & 1U);
    const uint32_t normal = (held - kRebias + nudge) >> kDroppedBits;
    const uint32_t finite = held < kLeastNormal ? subnormal : normal;
    bits = static_cast<uint8_t>((magnitude > kInfinity ? 0x7fU : finite) | (word >> 24 & 0x80U));
#endif
  }

  PARTITA_FLOAT8_INLINE explicit operator float() const {
#if __CUDA_ARCH__ >= 890
    auto half = static_cast<uint16_t>(bits << 8);
    if constexpr (kExponentBits == 4) {
      uint32_t pair;
      asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<uint16_t>(bits)));
      half = static_cast<uint16_t>(pair);
    }
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
#else
    const uint32_t code = bits & 0x7fU, shifted = code << kDroppedBits;
    const uint32_t subnormal = wordOf(floatOf(shifted | kLeastNormal) - floatOf(kLeastNormal));
    const uint32_t finite = shifted >> 23 == 0 ? subnormal : shifted + kRebias;
    // E4M3 has no infinity, and one NaN of each sign.
    const bool isSpecial = code >= (kExponentBits == 4 ? 0x7fU : 0x7cU);
    return floatOf((isSpecial ? shifted | kInfinity : finite) | (bits & 0x80U) << 24);
#endif
  }

 private:
  // These are in terms of an f32's bits.
  static constexpr uint32_t kDroppedBits = 16 + kExponentBits, kInfinity = 0x7f800000U;
  static constexpr uint32_t kRebias = (128U - (1U << (kExponentBits - 1))) << 23;
  static constexpr uint32_t kLeastNormal = kRebias + (1U << 23);

  PARTITA_FLOAT8_INLINE static uint32_t wordOf(float value) {
    return __builtin_bit_cast(uint32_t, value);
  }
  PARTITA_FLOAT8_INLINE static float floatOf(uint32_t word) {
    return __builtin_bit_cast(float, word);
  }
};

using Float8E4M3 = Float8<4>;
using Float8E5M2 = Float8<5>;

}  // namespace partita

#pragma once

// Turns a narrow weight's codes into their levels, two at a time. Every level is exact in both
// 16-bit types, so a product that scales its sums in f32 rounds no weight.

#include "base/layout/narrow.h"
#include "runtime/kernels/tensor_cores.cuh"

namespace partita::kernels {

// Eight neighbouring weights of a row. Without a format they are of type T already.
template <class T, NarrowFormat kFormat>
struct EightLevels {
  static constexpr bool kIsNarrow = kFormat != NarrowFormat::None;
  static constexpr int kBits = kIsNarrow ? static_cast<int>(codeBits(kFormat)) : 16;
  using Codes = Vector<uint32_t, kBits / 4>;
  using ScaleBits =
      std::conditional_t<kFormat == NarrowFormat::Int4, uint16_t,
                         std::conditional_t<kFormat == NarrowFormat::Mxfp4, uint8_t, uint32_t>>;

  // The two levels of a pair lie 16 bits apart in their word. So this is which of the eight each
  // is.
  static PARTITA_INLINE constexpr int placeOf(int pair, int half) {
    constexpr int kInHalf = 16 / kBits;
    return (pair / kInHalf * 2 + half) * kInHalf + pair % kInHalf;
  }

  static __device__ __forceinline__ uint32_t pairOf(const Codes& codes, int pair, uint32_t scale) {
    constexpr int kInHalf = 16 / kBits;
    const uint32_t bits = codes[pair / kInHalf] >> (pair % kInHalf * kBits);
    if constexpr (kFormat == NarrowFormat::Int4) {
      return difference(bits, 0xf, both(scale), 0xf);
    } else if constexpr (kFormat == NarrowFormat::Int8) {
      return difference(bits, 0x7f, bits, 0x80);
    } else if constexpr (kFormat == NarrowFormat::Fp8) {
      return widenedFloats<3, 7>(bits);
    } else if constexpr (kFormat == NarrowFormat::Mxfp4) {
      return widenedFloats<1, 1>(bits);
    } else {
      return bits;
    }
  }

  // The same pair of eight numbers of type T.
  static __device__ __forceinline__ uint32_t matching(const Vector<uint32_t, 4>& numbers,
                                                      int pair) {
    if (!kIsNarrow) return numbers[pair];
    const int low = placeOf(pair, 0), high = placeOf(pair, 1);
    return pairHalves(numbers[low / 2], numbers[high / 2], low % 2 == 1);
  }

  static __device__ __forceinline__ float scaleOf(uint32_t bits) {
    if constexpr (kFormat == NarrowFormat::Int4) {
      return static_cast<float>(std::bit_cast<f16>(static_cast<uint16_t>(bits)));
    } else if constexpr (kFormat == NarrowFormat::Mxfp4) {
      return e8m0Value(bits);
    } else {
      return std::bit_cast<float>(bits);
    }
  }

 private:
  static constexpr int kFraction = std::is_same_v<T, bf16> ? 7 : 10;
  static constexpr int kBias = std::is_same_v<T, bf16> ? 127 : 15;

  static PARTITA_INLINE constexpr uint32_t both(uint32_t half) { return half * 0x10001U; }
  static PARTITA_INLINE constexpr uint32_t twoToThe(int power) {
    return both((kBias + power) << kFraction);
  }

  // Of masked integers up to 128. The last bit of 2^kFraction counts 1, so they are added to it as
  // bits.
  static __device__ __forceinline__ uint32_t difference(uint32_t left, uint32_t leftMask,
                                                        uint32_t right, uint32_t rightMask) {
    return multiplyAddPairs<T>(maskedOr(right, both(rightMask), twoToThe(kFraction)),
                               twoToThe(0) | both(0x8000),
                               maskedOr(left, both(leftMask), twoToThe(kFraction)));
  }

  // The bits take their places in T, subnormal or not, and a product corrects the exponent's bias.
  template <int kOwnFraction, int kOwnBias>
  static __device__ __forceinline__ uint32_t widenedFloats(uint32_t bits) {
    constexpr uint32_t kSign = 1U << (kBits - 1);
    const uint32_t placed = (bits & both(kSign - 1)) << (kFraction - kOwnFraction) |
                            (bits & both(kSign)) << (16 - kBits);
    return multiplyAddPairs<T>(placed, twoToThe(kBias - kOwnBias), both(0x8000));
  }
};

}  // namespace partita::kernels

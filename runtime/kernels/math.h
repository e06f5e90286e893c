#pragma once

// Scalar helpers for generated code, on the host and on the device. None traps on any value.

#include <math.h>

#include <cstdint>
#include <type_traits>

#include "base/tensors/float8.h"

#ifdef __CUDACC__
#define PARTITA_INLINE __host__ __device__ __forceinline__
#else
#define PARTITA_INLINE inline __attribute__((always_inline))
#endif

namespace partita::kernels {

using f8_e4m3 = Float8E4M3;
using f8_e5m2 = Float8E5M2;

PARTITA_INLINE bool isNan(float x) {
  return x != x;  // NOLINT(misc-redundant-expression): true of NaN alone.
}

// The largest power of two up to |x|. It is 0 for a subnormal, and infinity for NaN.
PARTITA_INLINE float binade(float x) {
  return __builtin_bit_cast(float, __builtin_bit_cast(uint32_t, x) & 0x7f800000U);
}

// If either is NaN, so is the result.
template <class T>
PARTITA_INLINE T maximum(T a, T b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, float>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  if constexpr (std::is_floating_point_v<T>) {
    return a > b || isNan(a) ? a : b;
  } else {
    return a > b ? a : b;
  }
}

template <class T>
PARTITA_INLINE T minimum(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return a < b || isNan(a) ? a : b;
  } else {
    return a < b ? a : b;
  }
}

// Wraps on overflow.
template <class T>
PARTITA_INLINE T negated(T a) {
  static_assert(std::is_integral_v<T>);
  return static_cast<T>(0 - static_cast<uint64_t>(a));
}

// Truncates. In this and the next two, an integer divisor of 0 gives 0.
template <class T>
PARTITA_INLINE T divide(T a, T b) {
  static_assert(std::is_integral_v<T>);
  if constexpr (std::is_signed_v<T>) {
    if (b == -1) return negated(a);
  }
  return b == 0 ? T{0} : static_cast<T>(a / b);
}

// Has the sign of the dividend.
template <class T>
PARTITA_INLINE T remainder(T a, T b) {
  static_assert(std::is_integral_v<T>);
  if constexpr (std::is_signed_v<T>) {
    if (b == -1) return 0;
  }
  return b == 0 ? T{0} : static_cast<T>(a % b);
}

// Has the sign of the divisor.
template <class T>
PARTITA_INLINE T modulo(T a, T b) {
  if constexpr (std::is_unsigned_v<T>) {
    return kernels::remainder(a, b);
  } else {
    T rest = 0;
    if constexpr (std::is_integral_v<T>) {
      rest = kernels::remainder(a, b);
    } else {
      static_assert(std::is_same_v<T, float>);
      rest = fmodf(a, b);
    }
    return rest != 0 && (rest < 0) != (b < 0) ? static_cast<T>(rest + b) : rest;
  }
}

// Wraps on overflow. A negative exponent gives the truncated reciprocal.
template <class T, class Exponent>
PARTITA_INLINE T power(T base, Exponent exponent) {
  static_assert(std::is_integral_v<T> && std::is_integral_v<Exponent>);
  if constexpr (std::is_signed_v<Exponent>) {
    const auto wide = static_cast<int64_t>(base);
    if (exponent < 0 && wide != 1 && wide != -1) return 0;
  }
  uint64_t result = 1;
  auto square = static_cast<uint64_t>(base);
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1) {
    if (bits & 1) result *= square;
    square *= square;
  }
  return static_cast<T>(result);
}

// 31 bits of SplitMix64.
PARTITA_INLINE int32_t hashed(int64_t key, int64_t counter) {
  uint64_t bits = key + (static_cast<uint64_t>(counter) + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return static_cast<int32_t>(bits >> 33);
}

// Truncates and saturates; NaN gives 0.
template <class T>
PARTITA_INLINE T toInteger(float value) {
  constexpr int kBits = 8 * sizeof(T) - (std::is_signed_v<T> ? 1 : 0);
  constexpr auto kLargest = static_cast<T>(~uint64_t{0} >> (64 - kBits));
  constexpr auto kLowest = static_cast<T>(~kLargest);
  constexpr float kPastLargest = 2 * static_cast<float>(uint64_t{1} << (kBits - 1));
  if (value >= kPastLargest) return kLargest;
  if (value <= static_cast<float>(kLowest)) return kLowest;
  return isNan(value) ? T{0} : static_cast<T>(value);
}

// The nearest index of a dimension of `size`, or 0 if it is empty.
PARTITA_INLINE int64_t clampIndex(int64_t index, int64_t size) {
  return maximum<int64_t>(0, minimum<int64_t>(index, size - 1));
}

// With `wrap`, negative indices count from the end. One outside is stored to *fault and gives 0.
PARTITA_INLINE int64_t checkedIndex(int64_t index, int64_t size, bool wrap, int64_t* fault) {
  const int64_t position = wrap && index < 0 ? index + size : index;
  if (position >= 0 && position < size) return position;
  *fault = index;
  return 0;
}

// a * b + c, in one instruction if the processor has it. For approximations, whose speed is that of
// their chain of operations.
PARTITA_INLINE float mulAdd(float a, float b, float c) {
#ifdef __FP_FAST_FMAF
  return fmaf(a, b, c);
#else
#ifdef __clang__
#pragma clang fp contract(on)
#endif
  return a * b + c;
#endif
}

// With the constant first.
template <class... Floats>
PARTITA_INLINE float polynomial(float x, float first, Floats... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return mulAdd(polynomial(x, rest...), x, first);
  }
}

// On the CPU it is within 2 ulp of expf, and has no branch and no call, so that loops vectorise. On
// a GPU it is within 2 + 1.2 |x| ulp, and 0 below the smallest normal float.
PARTITA_INLINE float fastExp(float x) {
#ifdef __CUDA_ARCH__
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * 1.44269504F));
  return power;
#elif defined(__CUDACC__)
  return expf(x);
#else
  // Underflowing in the multiplier is slow on some CPUs, and masked scores would all do so.
  const bool vanishes = x < -104.0F;
  x = vanishes ? 0.0F : x;
  x = x > 89.0F ? 89.0F : x;

  // x = n ln 2 + r. Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
  constexpr float kRounder = 12582912.0F;
  const float shifted = mulAdd(x, 1.44269504F, kRounder);
  const float n = shifted - kRounder;
  const float r = mulAdd(n, 2.12194440e-4F, mulAdd(n, -0.693359375F, x));
  // The odd and the even terms, side by side.
  const float square = r * r;
  const float rest = mulAdd(polynomial(square, 1.0F / 6, 1.0F / 120, 1.0F / 5040), r,
                            polynomial(square, 0.5F, 1.0F / 24, 1.0F / 720));
  const float series = mulAdd(rest, square, r) + 1.0F;

  // 2^n is applied in two halves, each of which is a normal float.
  const uint32_t exponents =
      __builtin_bit_cast(uint32_t, shifted) - __builtin_bit_cast(uint32_t, kRounder) + 2 * 127;
  const uint32_t half = exponents / 2;
  const float result = series * __builtin_bit_cast(float, half << 23) *
                       __builtin_bit_cast(float, (exponents - half) << 23);
  return vanishes ? 0.0F : result;
#endif
}

// Integer sums and products wrap on overflow.
struct Sum {
  template <class T>
  PARTITA_INLINE T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
    } else {
      return a + b;
    }
  }
};

struct Product {
  template <class T>
  PARTITA_INLINE T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
    } else {
      return a * b;
    }
  }
};

struct Max {
  template <class T>
  PARTITA_INLINE T operator()(T a, T b) const {
    return maximum(a, b);
  }
};

struct Min {
  template <class T>
  PARTITA_INLINE T operator()(T a, T b) const {
    return minimum(a, b);
  }
};

}  // namespace partita::kernels

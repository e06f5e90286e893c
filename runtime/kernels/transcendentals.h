#pragma once

// Stand-ins for the C library's functions, within 3 ulp of them. On the CPU none has a branch or a
// call, so that loops vectorise, and an argument gives the same bits in any loop.

#include "runtime/kernels/math.h"

namespace partita::kernels {

#ifdef __CUDACC__

PARTITA_INLINE float fastExpm1(float x) { return expm1f(x); }
PARTITA_INLINE float fastLog(float x) { return logf(x); }
PARTITA_INLINE float fastLog1p(float x) { return log1pf(x); }
PARTITA_INLINE float fastTanh(float x) { return tanhf(x); }
PARTITA_INLINE float fastErf(float x) { return erff(x); }
PARTITA_INLINE float softplus(float x) { return x > 40 ? x : log1pf(expf(x)); }

#else

PARTITA_INLINE float fastExpm1(float x) {
  const float series = polynomial(x, 0.5F, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040,
                                  1.0F / 40320, 1.0F / 362880);
  const float near = copysignf(x + x * x * series, x), far = fastExp(x) - 1;
  return fabsf(x) < 0.7F ? near : far;
}

PARTITA_INLINE float fastLog(float x) {
  const bool isSubnormal = x < 0x1p-126F;
  const auto bits = __builtin_bit_cast(uint32_t, x*(isSubnormal ? 0x1p23F : 1.0F));
  // x = (1 + f) 2^n, with 1 + f between the roots of 1/2 and of 2.
  const uint32_t aboveRoot = bits - __builtin_bit_cast(uint32_t, 0.70710678F);
  const float f = __builtin_bit_cast(float, bits - (aboveRoot & 0xff800000U)) - 1;
  const float n =
      static_cast<float>(static_cast<int32_t>(aboveRoot) >> 23) - (isSubnormal ? 23.0F : 0.0F);
  // log(1 + f) = 2 atanh s, and 2 s = f - s f.
  const float s = f / (2 + f), square = s * s;
  const float rest = square * polynomial(square, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9);
  const float result = n * 0.693359375F + (f - (s * (f - rest) + n * 2.12194440e-4F));
  const float unusual = x == 0 ? -INFINITY : x < 0 ? NAN : x;
  // Only a positive and finite x has these bits.
  return bits - 1 < 0x7f7fffffU ? result : unusual;
}

PARTITA_INLINE float fastLog1p(float x) {
  const float sum = 1 + x, logarithm = fastLog(sum);
  // What the sum lost in rounding.
  const float mended = logarithm + (x - (sum - 1)) / sum;
  return copysignf(fabsf(logarithm) < INFINITY ? mended : logarithm, x);
}

// In this and the next, the coefficients are minimax fits.
PARTITA_INLINE float fastTanh(float x) {
  const float size = fabsf(x), square = x * x;
  const float near = size + size * square *
                                polynomial(square, -0.333332807F, 0.133314416F, -0.0537396967F,
                                           0.0206390209F, -0.0057049091F);
  const float far = 1 - 2 / (fastExp(2 * size) + 1);
  return copysignf(size < 0.625F ? near : far, x);
}

PARTITA_INLINE float fastErf(float x) {
  const float size = fabsf(x) > 4 ? 4.0F : fabsf(x);
  const float near =
      size + size * polynomial(size * size, 0.128379166F, -0.37612626F, 0.112835854F, -0.026853811F,
                               0.00518832495F, -0.000801016926F, 7.85377415e-05F);
  const float logOfTail = polynomial(size - 1, -1.84960556F, -2.63895845F, -0.84322691F,
                                     -0.0410259888F, 0.00902607758F, -0.00115044322F);
  const float far = 1 - fastExp(logOfTail);
  return copysignf(size < 1 ? near : far, x);
}

PARTITA_INLINE float softplus(float x) { return maximum(x, 0.0F) + fastLog1p(fastExp(-fabsf(x))); }

#endif

}  // namespace partita::kernels

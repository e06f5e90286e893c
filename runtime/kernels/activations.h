#pragma once

// Functions of one float. On the CPU none has a branch or a call, so that loops vectorise.

#include "runtime/kernels/math.h"
#include "runtime/kernels/transcendentals.h"

namespace partita::kernels {

PARTITA_INLINE float inverseRoot(float x) {
#ifdef __CUDA_ARCH__
  return rsqrtf(x);
#else
  return 1 / sqrtf(x);
#endif
}

// For an x of at least 1. On a GPU it is within 1 ulp, in one instruction.
PARTITA_INLINE float reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / x;
#endif
}

PARTITA_INLINE float sigmoid(float x) { return reciprocal(1 + fastExp(-x)); }

// x/2 (1 + tanh u) = x / (1 + e^-2u)
PARTITA_INLINE float geluTanh(float x) {
  return x * sigmoid(1.5957691216F * (x + 0.044715F * x * x * x));
}

PARTITA_INLINE float gelu(float x) {
  // The normal distribution's tail within 1e-7: Abramowitz and Stegun, formula 26.2.17.
  const float t = reciprocal(1 + 0.2316419F * fabsf(x));
  const float series =
      t * (0.319381530F +
           t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
  const float tail = 0.39894228F * fastExp(-0.5F * x * x) * series;
  return x * (x < 0 ? tail : 1 - tail);
}

// The one function here that makes a call. On the CPU, lgammaf would write a global from every
// thread.
PARTITA_INLINE float logGamma(float x) {
#ifdef __CUDA_ARCH__
  return lgammaf(x);
#else
  int sign = 0;
  return lgammaf_r(x, &sign);
#endif
}

}  // namespace partita::kernels

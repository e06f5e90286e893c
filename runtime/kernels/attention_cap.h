#pragma once

// The soft cap of attention's scores. On the CPU it has no branch, so that loops vectorise.

#include "runtime/kernels/activations.h"

namespace partita::kernels {

// cap * tanh(score / cap), for a positive cap. Near 0 the sigmoid's rounding would grow with the
// cap, so the Taylor series stands in there.
PARTITA_INLINE float softCapped(float score, float cap) {
  const float x = score * (1 / cap), square = x * x;
  float series = -1382.0F / 155925;
  series = series * square + 62.0F / 2835;
  series = series * square - 17.0F / 315;
  series = series * square + 2.0F / 15;
  series = series * square - 1.0F / 3;
  const float near = score * (series * square + 1), far = cap * (2 * sigmoid(2 * x) - 1);
  return square < 0.09F ? near : far;
}

// Its derivative, from its result.
PARTITA_INLINE float softCapSlope(float capped, float cap) {
  const float ratio = capped * (1 / cap);
  return 1 - ratio * ratio;
}

}  // namespace partita::kernels

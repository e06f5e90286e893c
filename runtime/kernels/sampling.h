#pragma once

// The sampler of both targets. A Row has `reduce(identity, combine, map)`, which combines the
// int64 map(logit, token) of all its tokens. Integers combine alike in any order, so a token does
// not depend on how threads share the row. A stored row also takes `changeOf(first, count)`, which
// gives for a few neighbouring tokens the function change(logit, place) that goes before `map`.

#include <cstring>

#include "runtime/core/sampling.h"
#include "runtime/kernels/math.h"

#ifdef __CUDACC__
#define PARTITA_ON_DEVICE __device__ __forceinline__
// For a path that few tokens take, which would be copied for each token of an unrolled loop.
#define PARTITA_RARELY_ON_DEVICE __device__ __noinline__ inline
#else
#define PARTITA_ON_DEVICE inline
#define PARTITA_RARELY_ON_DEVICE inline
#endif

namespace partita::kernels {

struct Unchanged {
  PARTITA_ON_DEVICE auto operator()(int32_t /*first*/, uint32_t /*count*/) const {
    return [](float logit, int /*place*/) { return logit; };
  }
};

// An integer that sorts as the float does, with NaN last.
PARTITA_ON_DEVICE int32_t orderOf(float value) {
  value += 0.0F;  // -0 ties with 0.
  int32_t bits = 0;
  memcpy(&bits, &value, sizeof(bits));
  return isNan(value) ? INT32_MAX : bits >= 0 ? bits : bits ^ INT32_MAX;
}

// The token with the highest score, and of equals the first.
template <class Row, class Score>
PARTITA_ON_DEVICE int32_t bestToken(const Row& row, const Score& score) {
  const int64_t best = row.reduce(INT64_MIN, Max{}, [&](float logit, int32_t token) {
    return orderOf(score(logit, token)) * (int64_t{1} << 32) + (INT32_MAX - token);
  });
  return INT32_MAX - static_cast<int32_t>(best & INT32_MAX);
}

// An order that the k largest logits reach, and no smaller one does.
template <class Row>
PARTITA_ON_DEVICE int32_t topKFloor(const Row& row, int32_t k, float largest) {
  int64_t reached = orderOf(-INFINITY), missed = orderOf(largest) + 1;
  while (missed - reached > Row::kLeastOrderStep) {
    const auto middle = static_cast<int32_t>(reached + (missed - reached) / 2);
    const int64_t count = row.reduce(
        0, Sum{}, [&](float logit, int32_t) -> int64_t { return orderOf(logit) >= middle; });
    if (count == k) return middle;
    (count > k ? reached : missed) = middle;
  }
  return static_cast<int32_t>(reached);
}

PARTITA_ON_DEVICE float uniformOf(int64_t key, int32_t token) {
  return minimum((static_cast<float>(hashed(key, token)) + 0.5F) * 0x1p-31F, 1 - 0x1p-24F);
}

// Large values decide the draw, so they come from the end at which floats are dense. It is below
// -log(uniform).
PARTITA_RARELY_ON_DEVICE float gumbelNoise(float uniform) { return -logf(-log1pf(-uniform)); }

// The best of logit + Gumbel noise is a draw from the softmax. Each token has its own noise, so
// rounding changes the draw only where two scores nearly tie.
template <class Row>
PARTITA_ON_DEVICE int32_t sampleRow(const Row& row, const runtime::Draw& draw) {
  const int32_t likeliest = bestToken(row, [](float logit, int32_t) { return logit; });
  const float largest = row.logitOf(likeliest);
  if (isNan(largest) || fabsf(largest) == INFINITY) return runtime::kNoToken;
  if (draw.inverseTemperature == 0) return likeliest;

  const auto scaled = [&](float logit) { return (logit - largest) * draw.inverseTemperature; };
  const auto weightFrom = [&](int32_t least) {
    return row.reduce(0, Sum{}, [&](float logit, int32_t) -> int64_t {
      return orderOf(logit) >= least ? static_cast<int64_t>(fastExp(scaled(logit)) * 0x1p38F) : 0;
    });
  };
  int32_t least = draw.topK > 0 ? topKFloor(row, draw.topK, largest) : INT32_MIN;
  const float nucleus = draw.topP < 1 ? draw.topP * static_cast<float>(weightFrom(least)) : 0;
  if (draw.minP > 0) {
    least = maximum(least, orderOf(largest + logf(draw.minP) / draw.inverseTemperature));
  }
  const float scoreToBeat = gumbelNoise(uniformOf(draw.noiseKey, likeliest));
  // A winner outside the nucleus rules out itself and all below it. No row is sorted.
  for (;;) {
    const int32_t winner = bestToken(row, [&](float logit, int32_t token) {
      if (orderOf(logit) < least) return -INFINITY;
      // Few tokens can beat the likeliest, and only they need the logarithms.
      const float uniform = uniformOf(draw.noiseKey, token);
#ifndef __CUDACC__
      // This loop is not vectorised, so most tokens skip the exponential too: 2 e^-8 < 2^-10.
      if (scaled(logit) - scoreToBeat < -8 && uniform > 0x1p-10F) return -INFINITY;
#endif
      if (uniform > 2 * fastExp(scaled(logit) - scoreToBeat)) return -INFINITY;
      return scaled(logit) + gumbelNoise(uniform);
    });
    const float logit = row.logitOf(winner);
    if (draw.topP >= 1 || logit == largest) return winner;
    least = orderOf(logit) + 1;
    if (static_cast<float>(weightFrom(least)) < nucleus) return winner;
  }
}

// An empty set reads one word and masks it, since nvcc would copy each loop for a test of that.
struct TokenSet {
  const uint32_t* words;
  uint32_t mask;  // All ones, or 0 if it is empty.

  // From the lowest bit up, whether it holds each of `count` tokens from `first`.
  PARTITA_ON_DEVICE uint32_t bitsOf(uint32_t first, uint32_t count) const {
    constexpr uint32_t kInWord = runtime::kTokensInSetWord;
    const uint64_t low = words[first / kInWord & mask];
    const uint64_t high = words[(first + count - 1) / kInWord & mask];
    return static_cast<uint32_t>((high << kInWord | low) >> first % kInWord) & mask;
  }
};

PARTITA_RARELY_ON_DEVICE float withPenalty(float logit, float penalty) {
  return logit < 0 ? logit * penalty : logit / penalty;
}

// A row as its restriction leaves it. The stored logits stay the model's, and a penalty is not
// rounded to their type.
template <class Row>
struct RestrictedRow {
  static constexpr int64_t kLeastOrderStep = 1;
  Row row;
  float penalty;
  TokenSet penalized, banned;

  // The sets are read once for all of a vector's tokens, which also keeps the kernel small.
  PARTITA_ON_DEVICE auto changeOf(int32_t first, uint32_t count) const {
    return [bans = banned.bitsOf(first, count), penalties = penalized.bitsOf(first, count),
            factor = penalty](float logit, int place) -> float {
      if ((penalties >> place & 1) != 0) logit = withPenalty(logit, factor);
      return (bans >> place & 1) != 0 ? -INFINITY : logit;
    };
  }

  PARTITA_ON_DEVICE float logitOf(int32_t token) const {
    return changeOf(token, 1)(row.logitOf(token), 0);
  }

  template <class Combine, class Map>
  PARTITA_ON_DEVICE int64_t reduce(int64_t identity, Combine combine, const Map& map) const {
    return row.reduce(identity, combine, map,
                      [&](int32_t first, uint32_t count) { return changeOf(first, count); });
  }
};

// For row `at` of a problem that has restrictions.
template <class Row>
PARTITA_ON_DEVICE int32_t sampleRestrictedRow(const Row& row, const runtime::Draw& draw,
                                              const runtime::Restrictions& restrictions,
                                              int64_t setWords, int64_t at) {
  const runtime::RowRestriction& own = restrictions.rows[at];
  const auto set = [&](int32_t number) {
    return number == 0 ? TokenSet{reinterpret_cast<const uint32_t*>(&own.banned), 0}
                       : TokenSet{restrictions.sets + (number - 1) * setWords, ~0U};
  };
  return sampleRow(RestrictedRow<Row>{row, own.penalty, set(own.penalized), set(own.banned)}, draw);
}

// How far apart the orders of two values of the type are at least.
template <class T>
constexpr int64_t kLeastOrderStepOf = sizeof(T) == sizeof(float) ? 1 : 1 << 13;

}  // namespace partita::kernels

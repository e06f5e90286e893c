#pragma once

// Picks each sequence's next token where its logits lie.

#include <cstdint>

#include "base/layout/dtype.h"

namespace partita::runtime {

// One sequence's settings, as the device reads them. All zeros take the likeliest token.
struct Draw {
  int64_t noiseKey = 0;
  float inverseTemperature = 0;
  float topP = 0;
  int32_t topK = 0;
  float minP = 0;
  int32_t unused[2] = {};
};

// A set of tokens has a bit for each, from the lowest bit of its first word.
constexpr int32_t kTokensInSetWord = 32;

constexpr int64_t setWordsFor(int64_t vocabulary) {
  return (vocabulary + kTokensInSetWord - 1) / kTokensInSetWord;
}

// What changes a row's logits before the draw. Sets count from 1, and all zeros change nothing.
struct RowRestriction {
  float penalty = 0;  // Divides a logit above 0, and multiplies one below.
  int32_t penalized = 0, banned = 0;
};

struct Restrictions {
  const RowRestriction* rows = nullptr;  // Null if no row has one.
  const uint32_t* sets = nullptr;        // End to end.
};

// What a row gives whose largest logit is not finite, or that holds a NaN.
constexpr int32_t kNoToken = -1;

// All arrays are on the device.
struct SamplingProblem {
  DType type = DType::F32;
  int64_t rows = 0, vocabulary = 1, pitch = 1;
  const void* logits = nullptr;
  const Draw* draws = nullptr;
  int32_t* tokens = nullptr;
  Restrictions restrictions = {};
};

// Each is defined by its target's library.
void cpuSample(const SamplingProblem& problem);
void launchSampling(const SamplingProblem& problem, void* stream);

}  // namespace partita::runtime

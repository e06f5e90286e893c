#pragma once

// Picks each sequence's next token where its logits lie.

#include <cstdint>

#include "base/dtype.h"

namespace partita::runtime {

// One sequence's settings, as the device reads them. All zeros take the likeliest token.
struct Draw {
  int64_t noiseKey = 0;
  float inverseTemperature = 0;
  float topP = 0;
  int32_t topK = 0;
  int32_t unused[3] = {};
};

// What a row gives whose largest logit is not finite, or that holds a NaN.
constexpr int32_t kNoToken = -1;

// All three arrays are on the device.
struct SamplingProblem {
  DType type = DType::F32;
  int64_t rows = 0, vocabulary = 1, pitch = 1;
  const void* logits = nullptr;
  const Draw* draws = nullptr;
  int32_t* tokens = nullptr;
};

// Each is defined by its target's library.
void cpuSample(const SamplingProblem& problem);
void launchSampling(const SamplingProblem& problem, void* stream);

}  // namespace partita::runtime

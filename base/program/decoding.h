#pragma once

// A compiled folder's decoding.json: what a model's generation config says about choosing tokens.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace partita {

constexpr const char* kDecodingRulesName = "decoding.json";

// The fields are those of transformers' GenerationConfig, and the defaults change nothing.
struct DecodingRules {
  static constexpr int64_t kNotForced = -1;

  double repetitionPenalty = 1;
  int64_t noRepeatNgramSize = 0;
  int64_t minLength = 0, minNewTokens = 0;
  std::vector<std::vector<int64_t>> badWords;
  std::vector<int64_t> suppressed, suppressedAtBeginning;
  int64_t forcedBos = kNotForced, forcedEos = kNotForced;

  // For a request that samples, and leaves these out.
  double temperature = 1, topP = 1, minP = 0;
  int64_t topK = 0;
  // A field that would change sampled tokens, and that the sampler lacks.
  std::string unsupportedInSampling;

  bool operator==(const DecodingRules&) const = default;
};

std::string toJson(const DecodingRules& rules);
DecodingRules parseDecodingRules(std::string_view json);

}  // namespace partita

#pragma once

#include "base/program/decoding.h"
#include "compiler/import/hugging_face/config.h"

namespace partita::hugging_face {

struct GenerationConfig {
  std::vector<int64_t> stopIds;  // Ascending.
  DecodingRules rules;
};

// As transformers does, it reads generation_config.json, and `model` only if there is no such file.
// Refuses a field that would change greedy tokens and is not followed.
GenerationConfig readGenerationConfig(const std::filesystem::path& folder, const Config& model,
                                      std::optional<int64_t> usualEndToken, int64_t vocabulary);

}  // namespace partita::hugging_face

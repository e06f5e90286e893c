#pragma once

// A model whose logits are a hash of the whole context. Its step reads the context back from the
// cache's pages, so a wrong page, position or token changes every later token.

#include <algorithm>
#include <filesystem>
#include <span>
#include <vector>

#include "base/program/decoding.h"
#include "base/program/manifest.h"
#include "base/support/checksum.h"
#include "base/support/files.h"
#include "runtime/core/step.h"
#include "runtime/kernels/math.h"

namespace partita::toy {

using Tokens = std::vector<int32_t>;

constexpr int64_t kBatchTokens = 24, kSequences = 4, kContext = 128, kVocabulary = 50;
constexpr int32_t kPoison = 49;  // It is never likely, and a context with it has NaN for logits.
constexpr int64_t kLogitsOffset = 4096, kLogitsPitch = 51, kCacheOffset = 8192;

inline std::vector<float> logitsAfter(std::span<const int32_t> context) {
  int64_t hash = 0;
  for (const int32_t token : context) hash = kernels::hashed(hash, token);
  std::vector<float> logits(kVocabulary, -1000);
  for (int32_t token = 0; token < kPoison; ++token) {
    logits[token] = static_cast<float>(kernels::hashed(hash, token)) * 0x1p-29F;
  }
  if (std::ranges::count(context, kPoison) > 0) logits[7] = NAN;
  return logits;
}

inline Tokens greedyAfter(Tokens context, int64_t count, size_t window = kContext) {
  for (int64_t made = 0; made < count; ++made) {
    const std::vector<float> logits =
        logitsAfter(std::span(context).last(std::min(window, context.size())));
    context.push_back(static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin()));
  }
  return {context.end() - count, context.end()};
}

inline ProgramGeneration limits(int64_t cachePages = 8, std::vector<int64_t> stopIds = {}) {
  return {.maxBatchTokens = kBatchTokens,
          .maxSequences = kSequences,
          .maxContext = kContext,
          .cachePages = cachePages,
          .vocabulary = kVocabulary,
          .stopIds = std::move(stopIds),
          .logitsOffset = kLogitsOffset,
          .logitsPitch = kLogitsPitch};
}

// runStep, for a model that sees only the last tokens of its context.
void runWindowedStep(runtime::Step& step, int64_t window);

// Returns the manifest's checksum.
inline uint32_t writeFolder(const std::filesystem::path& folder, const ProgramGeneration& limits,
                            int64_t ranks = 1) {
  Manifest manifest;
  manifest.mesh = {{ranks}};
  manifest.activationBytes = kCacheOffset + limits.cachePages * kPageTokens * 4;
  manifest.generation = limits;
  const std::string json = toJson(manifest);
  writeFileAtomically(folder / "program.json", json);
  writeFileAtomically(folder / kDecodingRulesName, toJson(DecodingRules()));
  return checksumOf(json);
}

}  // namespace partita::toy

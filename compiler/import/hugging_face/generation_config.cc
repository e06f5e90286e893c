#include "compiler/import/hugging_face/generation_config.h"

#include <algorithm>
#include <set>

#include "base/support/error.h"

namespace partita::hugging_face {
namespace {

// A number that has no effect at one value.
struct Neutral {
  const char* key;
  double value;
};

bool isInEffect(const Config& config, const Neutral& field) {
  return config.isSet(field.key) && config.real(field.key) != field.value;
}

int64_t countOr0(const Config& config, const char* key) {
  return config.isSet(key) ? config.integer(key, std::nullopt, 0) : 0;
}

double shareOr(const Config& config, const char* key, double fallback) {
  if (!config.isSet(key)) return fallback;
  if (config.real(key) > 1) config.refuseField(key, "; it must be from 0 to 1");
  return config.real(key);
}

void refuseOtherDecoding(const Config& config) {
  const auto refuseField = [&](const char* key) {
    config.refuseField(key,
                       ", which changes the tokens that transformers generates, and is not "
                       "supported\n  remove it to decode without it");
  };
  for (const Neutral& field : {Neutral{"num_beams", 1},
                               {"num_return_sequences", 1},
                               {"guidance_scale", 1},
                               {"encoder_repetition_penalty", 1},
                               {"encoder_no_repeat_ngram_size", 0}}) {
    if (isInEffect(config, field)) refuseField(field.key);
  }
  // Contrastive search needs candidates, of which there are 50 by default.
  const bool hasCandidates = !config.isSet("top_k") || config.integer("top_k", 0, -1) > 1;
  if (hasCandidates && isInEffect(config, {"penalty_alpha", 0})) refuseField("penalty_alpha");
  for (const char* key :
       {"sequence_bias", "stop_strings", "constraints", "force_words_ids", "forced_decoder_ids"}) {
    if (!config.isEmpty(key)) refuseField(key);
  }
  for (const char* key :
       {"exponential_decay_length_penalty", "max_time", "dola_layers", "watermarking_config"}) {
    if (config.isSet(key)) refuseField(key);
  }
  for (const char* key : {"token_healing", "is_assistant", "force_bos_token_to_be_generated"}) {
    if (config.flag(key, false)) refuseField(key);
  }
  const char* cache = "cache_implementation";
  if (config.isSet(cache) && config.text(cache, "") == "quantized") refuseField(cache);
}

std::string findUnsupportedInSampling(const Config& config) {
  for (const Neutral& field : {Neutral{"typical_p", 1}, {"epsilon_cutoff", 0}, {"eta_cutoff", 0}}) {
    if (isInEffect(config, field)) return field.key;
  }
  return config.isSet("top_h") ? "top_h" : "";
}

void checkTokens(const Config& config, const char* key, const std::vector<int64_t>& tokens,
                 int64_t vocabulary) {
  for (const int64_t token : tokens) {
    if (token >= 0 && token < vocabulary) continue;
    config.refuseField(key, concat(", but the model has no token ", token, "; its tokens are 0 to ",
                                   vocabulary - 1));
  }
}

int64_t forcedToken(const Config& config, const char* key, int64_t vocabulary) {
  const std::vector<int64_t> tokens = config.integers(key);
  if (tokens.size() > 1) config.refuseField(key, "; give one token");
  checkTokens(config, key, tokens, vocabulary);
  return tokens.empty() ? DecodingRules::kNotForced : tokens[0];
}

// A stop token alone is never one.
std::vector<std::vector<int64_t>> badWordsOf(const Config& config, const std::set<int64_t>& stopIds,
                                             int64_t vocabulary) {
  const char* key = "bad_words_ids";
  std::vector<std::vector<int64_t>> words = config.integerLists(key);
  for (const std::vector<int64_t>& word : words) checkTokens(config, key, word, vocabulary);
  std::erase_if(words, [&](const std::vector<int64_t>& word) {
    return word.empty() || (word.size() == 1 && stopIds.contains(word[0]));
  });
  return words;
}

}  // namespace

GenerationConfig readGenerationConfig(const std::filesystem::path& folder, const Config& model,
                                      std::optional<int64_t> usualEndToken, int64_t vocabulary) {
  const std::filesystem::path file = folder / "generation_config.json";
  // A dangling link counts, so that it is refused and not passed over.
  const bool hasOwnFile = exists(symlink_status(file));
  const Config config = hasOwnFile ? Config::read(file) : model;
  refuseOtherDecoding(config);

  std::set<int64_t> stopIds;
  for (const int64_t id : config.integers("eos_token_id")) stopIds.insert(id);
  if (usualEndToken && !hasOwnFile && !config.has("eos_token_id")) stopIds.insert(*usualEndToken);
  std::erase_if(stopIds, [&](int64_t id) { return id < 0 || id >= vocabulary; });

  const char* penalty = "repetition_penalty";
  return {{stopIds.begin(), stopIds.end()},
          {.repetitionPenalty = config.isSet(penalty) ? config.positive(penalty) : 1,
           .noRepeatNgramSize = countOr0(config, "no_repeat_ngram_size"),
           .minLength = config.isSet("min_new_tokens") ? 0 : countOr0(config, "min_length"),
           .minNewTokens = countOr0(config, "min_new_tokens"),
           .badWords = badWordsOf(config, stopIds, vocabulary),
           .suppressed = config.integers("suppress_tokens"),
           .suppressedAtBeginning = config.integers("begin_suppress_tokens"),
           .forcedBos = forcedToken(config, "forced_bos_token_id", vocabulary),
           .forcedEos = forcedToken(config, "forced_eos_token_id", vocabulary),
           .temperature = config.isSet("temperature") ? config.real("temperature") : 1,
           .topP = shareOr(config, "top_p", 1),
           .minP = shareOr(config, "min_p", 0),
           .topK = config.isSet("top_k") ? std::max<int64_t>(config.integer("top_k", 0, -1), 0) : 0,
           .unsupportedInSampling = findUnsupportedInSampling(config)}};
}

}  // namespace partita::hugging_face

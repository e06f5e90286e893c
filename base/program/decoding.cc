#include "base/program/decoding.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/support/error.h"
#include "base/support/json_depth.h"
#include "base/support/json_integer.h"
#include "base/support/text.h"

namespace partita {
namespace {

using Json = nlohmann::json;

template <class Rules, class Visitor>
void forEachRule(Rules& rules, const Visitor& visit) {
  visit("repetition_penalty", rules.repetitionPenalty);
  visit("no_repeat_ngram_size", rules.noRepeatNgramSize);
  visit("min_length", rules.minLength);
  visit("min_new_tokens", rules.minNewTokens);
  visit("bad_words_ids", rules.badWords);
  visit("suppress_tokens", rules.suppressed);
  visit("begin_suppress_tokens", rules.suppressedAtBeginning);
  visit("forced_bos_token_id", rules.forcedBos);
  visit("forced_eos_token_id", rules.forcedEos);
  visit("temperature", rules.temperature);
  visit("top_p", rules.topP);
  visit("min_p", rules.minP);
  visit("top_k", rules.topK);
  visit("unsupported_in_sampling", rules.unsupportedInSampling);
}

template <class T>
void readRule(const Json& json, T& value) {
  json.get_to(value);
}

void readRule(const Json& json, int64_t& value) {
  value = jsonInteger<int64_t>(json, kDecodingRulesName);
}

template <class T>
void readRule(const Json& json, std::vector<T>& list) {
  for (const Json& item : json.get_ref<const Json::array_t&>()) readRule(item, list.emplace_back());
}

}  // namespace

std::string toJson(const DecodingRules& rules) {
  Json json;
  forEachRule(rules, [&](const char* key, const auto& value) { json[key] = value; });
  return json.dump() + '\n';
}

DecodingRules parseDecodingRules(std::string_view json) {
  checkJsonDepth(json, kDecodingRulesName);
  DecodingRules rules;
  try {
    const Json parsed = Json::parse(json);
    forEachRule(rules, [&](const char* key, auto& value) { readRule(parsed.at(key), value); });
  } catch (const Json::exception& error) {
    refuse(kDecodingRulesName, ": is malformed: ", printable(error.what()));
  }
  if (rules.repetitionPenalty <= 0 ||
      std::ranges::any_of(rules.badWords, [](const auto& word) { return word.empty(); })) {
    refuse(kDecodingRulesName, ": has a penalty that is not above 0, or an empty bad word; ",
           "compile the model again");
  }
  return rules;
}

}  // namespace partita

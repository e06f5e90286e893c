#include "base/program/decoding.h"

#include <algorithm>

#include "base/support/error.h"
#include "base/support/json_fields.h"

namespace partita {
namespace {

struct Schema {
  template <class Rules, class Visitor>
  static void forEachField(Rules& rules, const Visitor& visit) {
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
};
using Fields = JsonFields<Schema>;

}  // namespace

std::string toJson(const DecodingRules& rules) { return Fields::encode(rules).dump() + '\n'; }

DecodingRules parseDecodingRules(std::string_view json) {
  DecodingRules rules;
  Fields::read(json, kDecodingRulesName,
               [&](const auto& parsed) { Fields::decode(parsed, rules, kDecodingRulesName); });
  if (rules.repetitionPenalty <= 0 ||
      std::ranges::any_of(rules.badWords, [](const auto& word) { return word.empty(); })) {
    refuse(kDecodingRulesName, ": has a penalty that is not above 0, or an empty bad word; ",
           "compile the model again");
  }
  return rules;
}

}  // namespace partita

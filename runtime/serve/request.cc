#include "runtime/serve/request.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/support/text.h"
#include "runtime/core/input_checks.h"
#include "runtime/core/random.h"
#include "runtime/serve/engine.h"

namespace partita::runtime {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kKeys[] = {
    "id",   "prompt_ids", "max_new_tokens", "temperature", "top_k",     "top_p",
    "seed", "stop_ids",   "stream",         "min_p",       "do_sample", "repetition_penalty"};

std::string textOf(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// For a message.
std::string shown(const Json& value) {
  constexpr size_t kMostShown = 40;
  if (value.is_structured()) return value.is_array() ? "a list" : "an object";
  const std::string text = textOf(value);
  return text.size() > kMostShown ? text.substr(0, kMostShown) + "..." : text;
}

bool isId(const Json& value) { return value.is_string() || value.is_number_integer(); }

// The id that a line which cannot be parsed has near its start, or null.
Json idAtStartOf(std::string_view line) {
  constexpr size_t kBytesSearched = 4096;
  Json id;
  bool isNext = false;
  const auto watch = [&](int depth, Json::parse_event_t event, Json& parsed) {
    if (isNext && isId(parsed)) id = parsed;
    isNext = depth == 1 && event == Json::parse_event_t::key && parsed == "id";
    return true;
  };
  [[maybe_unused]] const Json rest =
      Json::parse(line.substr(0, kBytesSearched), watch, /*allow_exceptions=*/false);
  return id;
}

Json parseObject(std::string_view line) {
  if (line.size() > kLongestRequestBytes) {
    refuse("the line is longer than ", kLongestRequestBytes >> 20, " MiB; shorten the prompt");
  }
  if (line.find('\0') != std::string_view::npos || !isUtf8(line)) {
    refuse("the line is not UTF-8 text; save the requests as that");
  }
  Json request;
  try {
    request = Json::parse(line);
  } catch (const Json::parse_error& error) {
    refuse("the line is not JSON, from byte ", std::min(error.byte, line.size()),
           "; give each request as one object on one line");
  } catch (const Json::out_of_range&) {
    refuse("the line holds a number that is too large");
  }
  if (!request.is_object()) {
    refuse("the line holds ", shown(request), "; give each request as one object on one line");
  }
  return request;
}

// A key that was passed over would change the answer in silence.
void checkKeys(const Json& request) {
  for (const auto& item : request.items()) {
    if (std::ranges::count(kKeys, item.key()) > 0) continue;
    std::string known;
    for (const std::string_view key : kKeys) {
      if (item.key().size() < 2 * key.size() && looksLike(item.key(), key)) {
        refuse("unknown key ", shown(item.key()), "; did you mean ", key, "?");
      }
      known += concat(known.empty() ? "" : ", ", key);
    }
    refuse("unknown key ", shown(item.key()), "; the keys are ", known);
  }
}

// Tables that are written as JSON have null for what a row lacks.
const Json* find(const Json& request, const char* key) {
  const auto found = request.find(key);
  return found == request.end() || found->is_null() ? nullptr : &*found;
}

const Json& require(const Json& request, const char* key) {
  const Json* value = find(request, key);
  if (!value) refuse(key, " is missing; a request needs id, prompt_ids and max_new_tokens");
  return *value;
}

// They also write 5 as 5.0.
std::optional<int64_t> wholeNumberIn(const Json& value) {
  if (!value.is_number()) return std::nullopt;
  const auto number = value.get<double>();
  if (std::abs(number) > 0x1p53 || number != std::floor(number)) return std::nullopt;
  return static_cast<int64_t>(number);
}

int64_t countIn(const Json& value, const char* key) {
  const std::optional<int64_t> count = wholeNumberIn(value);
  if (!count || *count < 0) refuse(key, " is ", shown(value), "; give a whole number from 0");
  return *count;
}

double numberIn(const Json& value, const char* key) {
  if (!value.is_number()) refuse(key, " is ", shown(value), "; give a number");
  return value.get<double>();
}

std::vector<int32_t> tokensIn(const Json& list, const char* key, int64_t vocabulary) {
  if (!list.is_array()) refuse(key, " is ", shown(list), "; give a list of token ids");
  std::vector<int32_t> tokens;
  tokens.reserve(list.size());
  for (const Json& value : list) {
    const std::optional<int64_t> token = wholeNumberIn(value);
    if (!token || *token < 0 || *token >= vocabulary) {
      refuse(key, "[", tokens.size(), "] is ", shown(value), "; the model's tokens are 0 to ",
             vocabulary - 1);
    }
    tokens.push_back(static_cast<int32_t>(*token));
  }
  return tokens;
}

bool flagIn(const Json& value, const char* key) {
  if (!value.is_boolean()) refuse(key, " is ", shown(value), "; give true or false");
  return value.get<bool>();
}

bool asksToSample(const Json& json) {
  if (const Json* value = find(json, "do_sample")) return flagIn(*value, "do_sample");
  return std::ranges::any_of(std::array{"temperature", "top_k", "top_p", "min_p"},
                             [&](const char* key) { return find(json, key) != nullptr; });
}

v1::Sampling samplingIn(const Json& json, const Request& request, const DecodingRules& rules) {
  const auto numberOr = [&](const char* key, double fallback) {
    const Json* value = find(json, key);
    return value ? numberIn(*value, key) : fallback;
  };
  const Json* topK = find(json, "top_k");
  v1::Sampling sampling = {
      // A model's 0 only says that it is greedy by default.
      .temperature = numberOr("temperature", rules.temperature > 0 ? rules.temperature : 1),
      .topK = topK ? countIn(*topK, "top_k") : rules.topK,
      .topP = numberOr("top_p", rules.topP),
      .seed = RandomStream(0, request.id).bitsAt(0),
      .minP = numberOr("min_p", rules.minP),
      .repetitionPenalty = numberOr("repetition_penalty", rules.repetitionPenalty),
      .promptTokens = request.promptTokens,
      // A request for no token never reaches a step.
      .maxNewTokens = std::max<int64_t>(request.maxNewTokens, 1)};
  if (!asksToSample(json)) sampling.temperature = 0;
  if (const Json* value = find(json, "seed")) {
    sampling.seed = value->is_number_integer() ? value->get<uint64_t>() : countIn(*value, "seed");
  }
  checkSampling(sampling, rules);
  return sampling;
}

void checkLength(const Request& request, const ProgramGeneration& limits) {
  if (request.promptTokens == 0) refuse("prompt_ids is empty; give at least one token");
  const int64_t total = request.promptTokens + request.maxNewTokens;
  const auto check = [&](int64_t most, const char* what, const char* flag) {
    if (total <= most) return;
    refuse("the prompt's ", request.promptTokens, " tokens and max_new_tokens ",
           request.maxNewTokens, " come to ", total, ", but ", what, " holds ", most,
           "; shorten either, or compile with a larger ", flag);
  };
  check(limits.maxContext, "the context", "--max-context");
  const int64_t cached = limits.cachePages * kPageTokens;
  if (leastRoomFor(total, limits.window) > cached) check(cached, "the cache", "--kv-cache-tokens");
}

Request requestIn(const Json& json, const ProgramGeneration& limits, const DecodingRules& rules) {
  checkKeys(json);
  const Json& id = require(json, "id");
  if (!isId(id)) refuse("id is ", shown(id), "; give a string or a whole number");
  Request request = {.id = textOf(id)};
  request.tokens = tokensIn(require(json, "prompt_ids"), "prompt_ids", limits.vocabulary);
  request.promptTokens = std::ssize(request.tokens);
  request.maxNewTokens = countIn(require(json, "max_new_tokens"), "max_new_tokens");
  checkLength(request, limits);
  request.sampling = samplingIn(json, request, rules);
  if (const Json* value = find(json, "stop_ids")) {
    request.stopIds = tokensIn(*value, "stop_ids", limits.vocabulary);
  }
  request.stopIds.insert(request.stopIds.end(), limits.stopIds.begin(), limits.stopIds.end());
  if (const Json* value = find(json, "stream")) {
    request.streams = flagIn(*value, "stream");
  }
  return request;
}

}  // namespace

std::variant<Request, RefusedRequest> parseRequest(std::string_view line,
                                                   const ProgramGeneration& limits,
                                                   const DecodingRules& rules) {
  Json json;
  try {
    json = parseObject(line);
    return requestIn(json, limits, rules);
  } catch (const Error& error) {
    if (json.is_null()) return RefusedRequest{textOf(idAtStartOf(line)), error.what()};
    const Json* id = find(json, "id");
    return RefusedRequest{id && isId(*id) ? textOf(*id) : "null", error.what()};
  }
}

std::string refusalLine(const RefusedRequest& refused, int64_t lineNumber) {
  return concat("{\"id\": ", refused.id, ", \"line\": ", lineNumber,
                ", \"error\": ", textOf(concat("line ", lineNumber, ": ", refused.reason)), "}\n");
}

std::string tokenLine(const Request& request) {
  return "{\"id\": " + request.id + ", \"token_id\": " + std::to_string(request.tokens.back()) +
         "}\n";
}

std::string answerLine(const Request& request) {
  std::string line = "{\"id\": " + request.id;
  if (request.finish == Request::Finish::NotFinite) {
    return concat(line, ", \"error\": \"the logits for position ", request.tokens.size(),
                  " are not finite, or the generation config bans every token; check the weights, ",
                  "or compile for bf16 if this is f16\"}\n");
  }
  line += ", \"output_ids\": [";
  for (const char* separator = ""; const int32_t token : request.output()) {
    line += std::exchange(separator, ", ") + std::to_string(token);
  }
  const bool stopped = request.finish == Request::Finish::Stop;
  return line + "], \"finish_reason\": " + (stopped ? "\"stop\"}\n" : "\"length\"}\n");
}

}  // namespace partita::runtime

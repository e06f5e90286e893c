#pragma once

// Requests, and the lines of JSON in which they come and are answered.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/program/decoding.h"
#include "base/program/generation.h"
#include "partita/ragged_batch.h"

namespace partita::runtime {

struct Request {
  enum class Finish { NotYet, Length, Stop, NotFinite };

  std::string id;               // As JSON.
  std::vector<int32_t> tokens;  // The prompt, and then what has been generated.
  int64_t promptTokens = 0, maxNewTokens = 0;
  v1::Sampling sampling;
  std::vector<int32_t> stopIds;  // With the model's.
  bool streams = false;
  Finish finish = Finish::NotYet;

  std::span<const int32_t> output() const { return std::span(tokens).subspan(promptTokens); }
};

struct RefusedRequest {
  std::string id = "null";  // As JSON.
  std::string reason;
};

// No more of a line is read. A prompt of a million tokens takes about half of it.
constexpr size_t kLongestRequestBytes = size_t{16} << 20;

// Refuses a request that could never finish within the limits.
std::variant<Request, RefusedRequest> parseRequest(std::string_view line,
                                                   const ProgramGeneration& limits,
                                                   const DecodingRules& rules = {});

// All three end in a line break.
std::string refusalLine(const RefusedRequest& refused, int64_t lineNumber);
// The latest token.
std::string tokenLine(const Request& request);
// Of a request that has finished.
std::string answerLine(const Request& request);

}  // namespace partita::runtime

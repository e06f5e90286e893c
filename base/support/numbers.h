#pragma once

// Numbers as text, exactly and whatever the locale.

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/support/error.h"

namespace partita {

// Nothing, unless all of `text` is one number that T holds.
template <class T>
std::optional<T> parseNumber(std::string_view text) {
  T value = 0;
  const char* end = std::to_address(text.end());
  const auto parsed = std::from_chars(std::to_address(text.begin()), end, value);
  return parsed.ec == std::errc() && parsed.ptr == end ? std::optional(value) : std::nullopt;
}

// The refusal says only what to give instead.
inline int64_t parseCount(std::string_view text, int64_t least, int64_t most) {
  const std::optional<int64_t> count = parseNumber<int64_t>(text);
  if (count && *count >= least && *count <= most) return *count;
  refuse("give a whole number from ", least, " to ", most);
}

// The shortest text that parses to the same value of its type.
template <class T>
std::string shortestText(T value) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof(text), value).ptr};
}

}  // namespace partita

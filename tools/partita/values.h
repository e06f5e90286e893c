#pragma once

// Flags' values. Each function throws an Error that says what to give instead.

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "base/support/error.h"

namespace partita::cli {

int64_t parseCount(const std::string& text, int64_t most);
uint64_t parseSeed(const std::string& text);
// From 0 to below 1.
double parseRate(const std::string& text);
// "30", "30s" or "5min".
double parseSeconds(const std::string& text);
// "80GB", "1.5 GiB" or a number of bytes.
int64_t parseBytes(const std::string& text);
// "batch=8".
std::pair<std::string, int64_t> parseDimension(const std::string& text);

template <class T>
T parseChoice(const std::string& text, const std::vector<std::pair<std::string, T>>& choices) {
  std::string names;
  for (const auto& [name, value] : choices) {
    if (name == text) return value;
    names += (names.empty() ? "" : name == choices.back().first ? " or " : ", ") + name;
  }
  refuse("give ", names);
}

}  // namespace partita::cli

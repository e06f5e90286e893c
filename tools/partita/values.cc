#include "tools/partita/values.h"

#include <charconv>
#include <limits>
#include <map>
#include <optional>

#include "absl/strings/ascii.h"

namespace partita::cli {
namespace {

std::string trimmed(const std::string& text) {
  return std::string(absl::StripAsciiWhitespace(text));
}

template <class Integer>
std::optional<Integer> toInteger(const std::string& text) {
  const std::string digits = trimmed(text);
  Integer value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return error == std::errc() && *end == '\0' ? std::optional(value) : std::nullopt;
}

// 0 if the text is not a number and one of the units.
double inUnits(const std::string& text, const std::map<std::string, double>& units) {
  const std::string lower = absl::AsciiStrToLower(trimmed(text));
  double count = 0;
  const auto [end, error] = std::from_chars(lower.data(), lower.data() + lower.size(), count);
  const auto unit = units.find(trimmed(end));
  return error == std::errc() && unit != units.end() ? count * unit->second : 0;
}

}  // namespace

int64_t parseCount(const std::string& text, int64_t most) {
  const int64_t count = toInteger<int64_t>(text).value_or(0);
  if (count < 1 || count > most) refuse("give a whole number from 1 to ", most);
  return count;
}

uint64_t parseSeed(const std::string& text) {
  const std::optional<uint64_t> seed = toInteger<uint64_t>(text);
  if (!seed) refuse("give a seed: a whole number from 0 to ", std::numeric_limits<uint64_t>::max());
  return *seed;
}

double parseRate(const std::string& text) {
  const std::string digits = trimmed(text);
  double rate = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), rate);
  if (error == std::errc() && *end == '\0' && rate >= 0 && rate < 1) return rate;
  refuse("give a rate from 0 to below 1, such as 0.1");
}

double parseSeconds(const std::string& text) {
  const std::map<std::string, double> units = {{"", 1},   {"s", 1},    {"ms", 1e-3},
                                               {"m", 60}, {"min", 60}, {"h", 3600}};
  const double seconds = inUnits(text, units);
  if (seconds > 0 && seconds <= 1e9) return seconds;
  refuse("give a time such as 30, 30s or 5min");
}

int64_t parseBytes(const std::string& text) {
  const std::map<std::string, double> units = {
      {"", 1},      {"b", 1},        {"kb", 1e3},     {"mb", 1e6},     {"gb", 1e9},
      {"tb", 1e12}, {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  const double bytes = inUnits(text, units);
  if (bytes >= 1 && bytes <= 0x1p62) return static_cast<int64_t>(bytes);
  refuse("give a size such as 80GB (powers of 1000), 40GiB (powers of 1024) or a number of bytes");
}

std::pair<std::string, int64_t> parseDimension(const std::string& text) {
  const size_t equals = text.rfind('=');
  const std::string name = trimmed(text.substr(0, equals));
  if (equals == std::string::npos || name.empty()) refuse("write NAME=SIZE, such as batch=8");
  if (name.find('=') != std::string::npos) refuse("give each dimension a --dim of its own");
  return {name, parseCount(text.substr(equals + 1), std::numeric_limits<int32_t>::max())};
}

}  // namespace partita::cli

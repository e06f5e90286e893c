#include "strategy/options/syntax.h"

#include <charconv>
#include <cmath>
#include <limits>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"

#include "base/support/error.h"
#include "base/support/numbers.h"
#include "base/support/text.h"
#include "strategy/plan/pin.h"

namespace partita::syntax {
namespace {

using Word = const std::string&;

std::string trimmed(Word word) { return std::string(absl::StripAsciiWhitespace(word)); }

template <class Integer>
std::optional<Integer> parseInteger(Word word, Integer least, Integer most) {
  const std::optional<Integer> value = parseNumber<Integer>(trimmed(word));
  return value && *value >= least && *value <= most ? value : std::nullopt;
}

// 0 if the word is not a number and one of the units.
double inUnits(Word word, const std::map<std::string, double>& units) {
  const std::string lower = absl::AsciiStrToLower(trimmed(word));
  double count = 0;
  const auto [end, error] = std::from_chars(lower.data(), lower.data() + lower.size(), count);
  const auto unit = units.find(trimmed(end));
  return error == std::errc() && unit != units.end() ? count * unit->second : 0;
}

}  // namespace

Syntax<bool> toggle() {
  return {{ValueKind::Toggle, "", "true or false"},
          [](Word word) -> std::optional<bool> {
            if (word == "true" || word == "false") return word == "true";
            return std::nullopt;
          },
          [](bool isSet) { return isSet ? "true" : "false"; }};
}

Syntax<std::string> text(const char* placeholder) {
  return {{ValueKind::Text, placeholder, "a text"},
          [](Word word) { return word; },
          [](Word word) { return word; }};
}

Syntax<int64_t> integer(const char* placeholder, int64_t least, int64_t most) {
  return {{ValueKind::Number, placeholder, concat("a whole number from ", least, " to ", most)},
          [=](Word word) { return parseInteger(word, least, most); },
          shortestText<int64_t>};
}

Syntax<uint64_t> seed() {
  static constexpr uint64_t kMost = std::numeric_limits<uint64_t>::max();
  return {{ValueKind::Number, "SEED", concat("a seed: a whole number from 0 to ", kMost)},
          [](Word word) { return parseInteger<uint64_t>(word, 0, kMost); },
          shortestText<uint64_t>};
}

Syntax<double> rate() {
  return {{ValueKind::Number, "P", "a rate from 0 to below 1, such as 0.1"},
          [](Word word) -> std::optional<double> {
            const std::optional<double> value = parseNumber<double>(trimmed(word));
            return value && *value >= 0 && *value < 1 ? value : std::nullopt;
          },
          shortestText<double>};
}

Syntax<double> weight() {
  return {{ValueKind::Number, "X", "a number from 0, such as 0.01"},
          [](Word word) -> std::optional<double> {
            const std::optional<double> value = parseNumber<double>(trimmed(word));
            return value && *value >= 0 && std::isfinite(*value) ? value : std::nullopt;
          },
          shortestText<double>};
}

Syntax<double> positive(const char* placeholder) {
  return {{ValueKind::Number, placeholder, "a number above 0"},
          [any = weight().parse](Word word) {
            const std::optional<double> value = any(word);
            return value == 0 ? std::nullopt : value;
          },
          shortestText<double>};
}

Syntax<double> seconds() {
  return {{ValueKind::Number, "TIME", "a time such as 30, 30s or 5min"},
          [](Word word) -> std::optional<double> {
            const double value = inUnits(
                word, {{"", 1}, {"s", 1}, {"ms", 1e-3}, {"m", 60}, {"min", 60}, {"h", 3600}});
            if (value > 0) return value;
            return std::nullopt;
          },
          shortestText<double>};
}

Syntax<int64_t> bytes() {
  const auto parse = [](Word word) -> std::optional<int64_t> {
    // A double would round a large count of bytes.
    if (auto count = parseInteger<int64_t>(word, 1, std::numeric_limits<int64_t>::max())) {
      return count;
    }
    const std::map<std::string, double> units = {
        {"", 1},      {"b", 1},        {"kb", 1e3},     {"mb", 1e6},     {"gb", 1e9},
        {"tb", 1e12}, {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
    const double value = inUnits(word, units);
    if (value >= 1 && value <= 0x1p62) return static_cast<int64_t>(value);
    return std::nullopt;
  };
  return {{ValueKind::Number, "SIZE",
           "a size such as 80GB (powers of 1000), 40GiB (powers of 1024) or a number of bytes"},
          parse,
          shortestText<int64_t>};
}

Syntax<std::string> cudaArch() {
  Syntax<std::string> arch = text("ARCH");
  arch.parse = [](Word word) { return word.substr(word.starts_with("sm_") ? 3 : 0); };
  return arch;
}

Syntax<v1::ElementType> computeType() {
  std::vector<std::string> names;
  for (const DType type : kValuesOf<DType>) {
    if (isComputedFloat(type)) names.insert(names.begin(), nameOf(type));
  }
  const auto parse = [](Word word) -> std::optional<v1::ElementType> {
    const std::optional<DType> type = valueNamed<DType>(word);
    if (type && isComputedFloat(*type)) return static_cast<v1::ElementType>(*type);
    return std::nullopt;
  };
  const auto print = [any = choice<DType>().print](v1::ElementType type) {
    return any(static_cast<DType>(type));
  };
  return {spellingOfChoice(names), parse, print};
}

Syntax<std::pair<std::string, int64_t>> dimension() {
  using Dimension = std::pair<std::string, int64_t>;
  static constexpr int64_t kMost = std::numeric_limits<int32_t>::max();
  const auto parse = [](Word word) -> std::optional<Dimension> {
    const size_t equals = word.find('=');
    if (equals == std::string::npos) return std::nullopt;
    const std::string name = trimmed(word.substr(0, equals));
    const std::optional<int64_t> size = parseInteger<int64_t>(word.substr(equals + 1), 1, kMost);
    if (size && !name.empty()) return Dimension(name, *size);
    return std::nullopt;
  };
  return {{ValueKind::Text, "NAME=SIZE",
           concat("one name and a size from 1 to ", kMost, ", such as batch=8")},
          parse,
          [](const Dimension& dim) { return concat(dim.first, "=", dim.second); }};
}

Syntax<std::pair<std::string, v1::Strategy>> opPin() {
  using Named = std::pair<std::string, v1::Strategy>;
  // The parser of pins has its own refusals, which say where the text goes wrong.
  const auto parse = [](Word word) {
    Pin pin = parsePin(word, "--shard " + printable(word));
    return Named(std::move(pin.name), std::move(pin.tuples));
  };
  return {{ValueKind::Text, "NAME=TUPLES", "a name and a strategy"}, parse, [](const Named& pin) {
            return pin.first + "=" + toString(pin.second);
          }};
}

Spelling spellingOfChoice(const std::vector<std::string>& names) {
  return {ValueKind::Text, absl::StrJoin(names, "|"), "one of " + absl::StrJoin(names, ", ")};
}

}  // namespace partita::syntax

#pragma once

// How the values of options are written.

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/support/enum_values.h"
#include "strategy/options/options.h"
#include "strategy/plan/plan.h"

namespace partita {

// What a value is where it is not a word of a command: in JSON, or in Python.
enum class ValueKind { Toggle, Number, Text };

struct Spelling {
  ValueKind kind = ValueKind::Text;
  std::string placeholder;  // In the help. Shell completion offers the parts of "a|b|c".
  std::string expected;     // What to give in place of a bad value.
};

// What `print` gives for a legal value, `parse` takes back; what it gives for another is refused.
template <class T>
struct Syntax {
  Spelling spelling;
  std::function<std::optional<T>(const std::string&)> parse;
  std::function<std::string(const T&)> print;
};

namespace syntax {

Syntax<bool> toggle();
Syntax<std::string> text(const char* placeholder);
Syntax<int64_t> integer(const char* placeholder, int64_t least, int64_t most);
Syntax<uint64_t> seed();
Syntax<double> rate();                                 // From 0 to below 1.
Syntax<double> weight();                               // Finite, and from 0.
Syntax<double> positive(const char* placeholder);      // Finite too.
Syntax<double> seconds();                              // "30", "30s" or "5min".
Syntax<int64_t> bytes();                               // "80GB", "1.5 GiB" or "4096".
Syntax<std::string> cudaArch();                        // "90" or "sm_90".
Syntax<v1::ElementType> computeType();                 // "bf16".
Syntax<std::pair<std::string, int64_t>> dimension();   // "batch=8".
Syntax<std::pair<std::string, v1::Strategy>> opPin();  // "matmul1=((2,2),(2,1))".

Spelling spellingOfChoice(const std::vector<std::string>& names);

// One name for each value of the enumeration, in its order.
template <class Enum>
Syntax<Enum> choice(const std::vector<std::string>& names) {
  const auto parse = [names](const std::string& word) -> std::optional<Enum> {
    for (size_t at = 0; at < names.size(); ++at) {
      if (names[at] == word) return static_cast<Enum>(at);
    }
    return std::nullopt;
  };
  const auto print = [names](const Enum& value) {
    const auto at = static_cast<size_t>(value);
    return at < names.size() ? names[at] : std::to_string(static_cast<int>(value));
  };
  return {spellingOfChoice(names), parse, print};
}

// For an enumeration that has a table of names.
template <class Enum>
Syntax<Enum> choice() {
  return choice<Enum>(std::vector<std::string>(kNamesOf<Enum>.begin(), kNamesOf<Enum>.end()));
}

}  // namespace syntax
}  // namespace partita

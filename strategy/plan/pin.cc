#include "strategy/plan/pin.h"

#include <charconv>

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita {
namespace {

constexpr std::string_view kSpaces = " \t\r\n";
constexpr std::string_view kExample = "((2,1),(1,4))";

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

class TupleParser {
 public:
  TupleParser(std::string_view text, const std::string& origin)
      : rest_(trimmed(text)), origin_(origin) {}

  Tuples parse() {
    Tuples tuples;
    const std::string_view inside = trimmed(rest_.substr(rest_.empty() ? 0 : 1));
    if (inside.starts_with('(') || inside.starts_with('[')) {
      list([&] { tuples.push_back(tuple()); });
    } else {
      tuples.push_back(tuple());
    }
    if (!rest_.empty()) expected("nothing more");
    return tuples;
  }

 private:
  [[noreturn]] void expected(std::string_view what) const {
    refuse(origin_, ": expected ", what, " at ",
           rest_.empty() ? "the end" : concat('"', printable(rest_.substr(0, 20)), '"'),
           "\n  write one tuple an operand and one count of slices a dimension, such as ",
           kExample);
  }

  bool accept(char mark) {
    if (!rest_.starts_with(mark)) return false;
    rest_ = trimmed(rest_.substr(1));
    return true;
  }

  template <class Item>
  void list(const Item& item) {
    const bool isSquare = accept('[');
    if (!isSquare && !accept('(')) expected("'('");
    const char close = isSquare ? ']' : ')';
    while (!accept(close)) {
      item();
      if (!accept(',') && !rest_.starts_with(close)) expected(concat("',' or '", close, "'"));
    }
  }

  Shape tuple() {
    Shape counts;
    list([&] {
      int32_t count = 0;
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), count);
      if (error != std::errc() || count < 1) expected("a count of slices, 1 or more,");
      rest_ = trimmed(rest_.substr(end - rest_.begin()));
      counts.push_back(count);
    });
    return counts;
  }

  std::string_view rest_;
  const std::string& origin_;
};

}  // namespace

Tuples parseTuples(std::string_view text, const std::string& origin) {
  return TupleParser(text, origin).parse();
}

Pin parsePin(std::string_view text, const std::string& origin) {
  // A name may hold '='; tuples never do.
  const size_t equals = text.rfind('=');
  if (equals == std::string_view::npos || trimmed(text.substr(0, equals)).empty()) {
    refuse(origin, ": expected a name, '=' and a strategy, such as matmul1=", kExample);
  }
  return {std::string(trimmed(text.substr(0, equals))),
          parseTuples(text.substr(equals + 1), origin)};
}

std::map<std::string, Tuples> shardsOf(const std::vector<std::string>& pins) {
  std::map<std::string, Tuples> shards;
  for (const std::string& text : pins) {
    const std::string origin = "--shard " + printable(text);
    const auto [name, tuples] = parsePin(text, origin);
    const Tuples& first = shards.try_emplace(name, tuples).first->second;
    if (first != tuples) refuse(origin, ": it is also given as ", toString(first));
  }
  return shards;
}

}  // namespace partita

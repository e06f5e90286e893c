#include "compiler/import/torch/symbols/expressions.h"

#include "llvm/ADT/StringExtras.h"

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita::torch_import {
namespace {

using Value = std::optional<Number>;

struct Infix {
  llvm::StringLiteral sign, function;
  int strength = 0;
};

constexpr int kNotStrength = 3, kComparisonStrength = 4, kSignStrength = 7;
// A sign comes before any other that it starts with.
constexpr Infix kInfixes[] = {{"or ", "or_", 1},     {"and ", "and_", 2}, {"==", "eq", 4},
                              {"!=", "ne", 4},       {"<=", "le", 4},     {">=", "ge", 4},
                              {"<", "lt", 4},        {">", "gt", 4},      {"+", "add", 5},
                              {"-", "sub", 5},       {"**", "pow", 8},    {"*", "mul", 6},
                              {"//", "floordiv", 6}, {"/", "truediv", 6}, {"%", "mod", 6}};

Value applied(llvm::StringRef function, llvm::ArrayRef<Value> operands) {
  std::vector<Number> numbers;
  for (const Value& operand : operands) {
    if (!operand) return std::nullopt;
    numbers.push_back(*operand);
  }
  return calculate(function, numbers);
}

class Parser {
 public:
  Parser(llvm::StringRef text, FindSymbol find) : whole_(text), rest_(text), find_(find) {}

  Value parse() {
    const Value value = expression(0);
    if (!rest_.trim().empty()) cannot();
    return value;
  }

 private:
  [[noreturn]] void cannot() const {
    refuse("cannot read the expression ", printable(whole_.take_front(200)));
  }

  bool take(llvm::StringRef text) {
    rest_ = rest_.ltrim();
    return rest_.consume_front(text);
  }

  void expect(llvm::StringRef text) {
    if (!take(text)) cannot();
  }

  llvm::StringRef takeUntil(char end) {
    const size_t length = rest_.find(end);
    if (length == llvm::StringRef::npos) cannot();
    const llvm::StringRef text = rest_.take_front(length);
    rest_ = rest_.drop_front(length + 1);
    return text;
  }

  // Takes operators that bind more strongly than `weakest`.
  Value expression(int weakest) {
    constexpr int kDeepest = 200;
    if (++depth_ > kDeepest) cannot();
    Value left = take("not ") ? applied("not_", {expression(kNotStrength)})
                 : take("-")  ? applied("neg", {expression(kSignStrength)})
                              : primary();
    Value compared;  // Python reads a < b < c as two comparisons.
    for (;;) {
      rest_ = rest_.ltrim();
      const Infix* infix =
          llvm::find_if(kInfixes, [&](const Infix& one) { return rest_.starts_with(one.sign); });
      if (infix == std::end(kInfixes) || infix->strength <= weakest) break;
      expect(infix->sign);
      const Value right = expression(infix->sign == "**" ? kSignStrength : infix->strength);
      const bool compares = infix->strength == kComparisonStrength;
      left = compares && compared
                 ? applied("and_", {left, applied(infix->function, {compared, right})})
                 : applied(infix->function, {left, right});
      compared = compares ? right : std::nullopt;
    }
    --depth_;
    return left;
  }

  Value primary() {
    if (take("(")) {
      const Value inner = expression(0);
      expect(")");
      return inner;
    }
    if (take("L[")) return sizeOfInput();
    if (take("Symbol('")) return find_(quotedArgument().str());
    if (take("Float('")) return number(quotedArgument());
    const llvm::StringRef word =
        rest_.take_while([](char c) { return llvm::isAlnum(c) || c == '_' || c == '.'; });
    rest_ = rest_.drop_front(word.size());
    if (word.empty()) cannot();
    if (llvm::isDigit(word.front())) return number(word);
    if (word == "True" || word == "False") return word == "True";
    if (!take("(")) return find_(word.str());
    std::vector<Value> operands = {expression(0)};
    while (take(",")) operands.push_back(expression(0));
    expect(")");
    return applied(word.substr(word.rfind('.') + 1), operands);
  }

  llvm::StringRef quotedArgument() {
    const llvm::StringRef text = takeUntil('\'');
    takeUntil(')');
    return text;
  }

  Number number(llvm::StringRef text) const {
    if (int64_t whole = 0; !text.getAsInteger(10, whole)) return whole;
    if (double real = 0; !text.getAsDouble(real)) return real;
    cannot();
  }

  // The input that is at L['pair'][0] is named pair_0.
  Value sizeOfInput() {
    std::string name = takeUntil(']').trim('\'').lower();
    while (take("[")) name += "_" + takeUntil(']').trim('\'').lower();
    if (take(".size()[")) name += "." + takeUntil(']').str();
    return find_(name);
  }

  llvm::StringRef whole_, rest_;
  FindSymbol find_;
  int depth_ = 0;
};

}  // namespace

std::optional<Number> evaluate(std::string_view expression, FindSymbol find) {
  return Parser(expression, find).parse();
}

}  // namespace partita::torch_import

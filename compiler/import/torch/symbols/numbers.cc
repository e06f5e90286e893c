#include "compiler/import/torch/symbols/numbers.h"

#include <cmath>
#include <map>

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita::torch_import {
namespace {

// It holds every 64-bit integer exactly, on the processors that Partita supports.
using Wide = long double;
using Operands = llvm::ArrayRef<Wide>;

enum class Gives { Like, Integer, Real, Flag };

struct Rule {
  size_t operands = 0;  // 0 for any number, which are taken in pairs.
  Gives gives = Gives::Like;
  Wide (*apply)(Operands) = nullptr;
};

int64_t narrowed(Wide value) {
  if (!(std::fabs(value) <= INT64_MAX) || value != std::trunc(value)) {
    refuse("a size works out as ", value, ", which is no integer of 64 bits");
  }
  return static_cast<int64_t>(value);
}

Wide modulo(Operands x) {
  const Wide rest = std::fmod(x[0], x[1]);
  return rest != 0 && (rest < 0) != (x[1] < 0) ? rest + x[1] : rest;
}

const Rule* findRule(std::string_view function) {
  using enum Gives;
  using Names = std::vector<std::string_view>;
  static const std::map<std::string_view, Rule> kRules = [] {
    const std::vector<std::pair<Names, Rule>> rows = {
        {{"add", "Add", "sym_sum"}, {0, Like, [](Operands x) { return x[0] + x[1]; }}},
        {{"mul", "Mul"}, {0, Like, [](Operands x) { return x[0] * x[1]; }}},
        {{"max", "Max", "sym_max"}, {0, Like, [](Operands x) { return std::max(x[0], x[1]); }}},
        {{"min", "Min", "sym_min"}, {0, Like, [](Operands x) { return std::min(x[0], x[1]); }}},
        {{"sub"}, {2, Like, [](Operands x) { return x[0] - x[1]; }}},
        {{"mod", "Mod", "PythonMod"}, {2, Like, modulo}},
        {{"floordiv", "FloorDiv", "CleanDiv"},
         {2, Like, [](Operands x) { return std::round((x[0] - modulo(x)) / x[1]); }}},
        {{"truediv", "IntTrueDiv", "FloatTrueDiv", "Rational"},
         {2, Real, [](Operands x) { return x[0] / x[1]; }}},
        {{"pow", "Pow", "PowByNatural", "FloatPow"},
         {2, Like, [](Operands x) { return std::pow(x[0], x[1]); }}},
        {{"lshift"}, {2, Integer, [](Operands x) { return x[0] * std::exp2(x[1]); }}},
        {{"rshift"}, {2, Integer, [](Operands x) { return std::floor(x[0] / std::exp2(x[1])); }}},
        {{"and_"},
         {2, Integer, [](Operands x) -> Wide { return narrowed(x[0]) & narrowed(x[1]); }}},
        {{"or_"}, {2, Integer, [](Operands x) -> Wide { return narrowed(x[0]) | narrowed(x[1]); }}},
        {{"eq"}, {2, Flag, [](Operands x) -> Wide { return x[0] == x[1]; }}},
        {{"ne"}, {2, Flag, [](Operands x) -> Wide { return x[0] != x[1]; }}},
        {{"lt"}, {2, Flag, [](Operands x) -> Wide { return x[0] < x[1]; }}},
        {{"le"}, {2, Flag, [](Operands x) -> Wide { return x[0] <= x[1]; }}},
        {{"gt"}, {2, Flag, [](Operands x) -> Wide { return x[0] > x[1]; }}},
        {{"ge"}, {2, Flag, [](Operands x) -> Wide { return x[0] >= x[1]; }}},
        {{"sym_not", "not_"}, {1, Flag, [](Operands x) -> Wide { return x[0] == 0; }}},
        {{"sym_ite"}, {3, Like, [](Operands x) { return x[0] != 0 ? x[1] : x[2]; }}},
        {{"neg"}, {1, Like, [](Operands x) { return -x[0]; }}},
        {{"abs", "Abs"}, {1, Like, [](Operands x) { return std::fabs(x[0]); }}},
        {{"pos", "Integer", "Identity"}, {1, Like, [](Operands x) { return x[0]; }}},
        {{"sym_float", "float", "ToFloat"}, {1, Real, [](Operands x) { return x[0]; }}},
        {{"sqrt", "sym_sqrt", "_sym_sqrt", "OpaqueUnaryFn_sqrt"},
         {1, Real, [](Operands x) { return std::sqrt(x[0]); }}},
        {{"TruncToFloat"}, {1, Real, [](Operands x) { return std::trunc(x[0]); }}},
        {{"trunc", "sym_int", "TruncToInt"},
         {1, Integer, [](Operands x) { return std::trunc(x[0]); }}},
        {{"floor", "FloorToInt"}, {1, Integer, [](Operands x) { return std::floor(x[0]); }}},
        {{"ceil", "ceiling", "CeilToInt"},
         {1, Integer, [](Operands x) { return std::ceil(x[0]); }}},
        {{"round", "RoundToInt"}, {1, Integer, [](Operands x) { return std::nearbyint(x[0]); }}}};
    std::map<std::string_view, Rule> rules;
    for (const auto& [names, rule] : rows) {
      for (const std::string_view name : names) rules[name] = rule;
    }
    return rules;
  }();
  const auto found = kRules.find(function);
  return found == kRules.end() ? nullptr : &found->second;
}

Wide widened(const Number& number) {
  return std::visit([](auto value) { return static_cast<Wide>(value); }, number);
}

}  // namespace

double realOf(const Number& number) { return static_cast<double>(widened(number)); }

int64_t integerOf(const Number& number) { return narrowed(widened(number)); }

bool isArithmetic(std::string_view function) { return findRule(function) != nullptr; }

Number calculate(std::string_view function, llvm::ArrayRef<Number> operands) {
  const Rule* rule = findRule(function);
  if (rule == nullptr || operands.empty() ||
      (rule->operands != 0 && rule->operands != operands.size())) {
    refuse("cannot work out ", printable(function), " of ", operands.size(), " numbers");
  }
  std::vector<Wide> values;
  bool hasReal = false;
  for (const Number& operand : operands) {
    values.push_back(widened(operand));
    hasReal |= std::holds_alternative<double>(operand);
  }
  Wide result = rule->operands == 0 ? values.front() : rule->apply(values);
  for (size_t next = 1; rule->operands == 0 && next < values.size(); ++next) {
    result = rule->apply({result, values[next]});
  }
  if (rule->gives == Gives::Flag) return result != 0;
  // An integer to a negative power is a float.
  const bool isLikeReal = hasReal || (std::isfinite(result) && result != std::trunc(result));
  if (rule->gives == Gives::Real || (rule->gives == Gives::Like && isLikeReal)) {
    return static_cast<double>(result);
  }
  return narrowed(result);
}

}  // namespace partita::torch_import

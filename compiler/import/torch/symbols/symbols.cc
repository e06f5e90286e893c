#include "compiler/import/torch/symbols/symbols.h"

#include "llvm/ADT/STLExtras.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "compiler/import/torch/symbols/expressions.h"

namespace partita::torch_import {
namespace {

// Of the user's inputs, each under a name such as "x.0".
std::vector<std::pair<std::string, Size>> sizesOfInputs(const Program& program) {
  std::vector<std::pair<std::string, Size>> sizes;
  for (auto [input, role] : llvm::zip(program.graph.inputs, program.inputs)) {
    if (role.kind != InputRole::Kind::User) continue;
    if (input.kind == Operand::Kind::Tensor) {
      for (auto [dim, size] : llvm::enumerate(program.graph.typeOf(input.text).sizes)) {
        sizes.emplace_back(concat(input.text, ".", dim), size);
      }
    } else if (input.kind == Operand::Kind::Number && program.graph.integers.contains(input.text)) {
      sizes.emplace_back(input.text, program.graph.integers.at(input.text));
    }
  }
  return sizes;
}

std::vector<std::string> symbolsOf(const Size& size) {
  std::vector<std::string> symbols;
  if (size.expression.empty()) return symbols;
  evaluate(size.expression, [&](const std::string& symbol) {
    symbols.push_back(symbol);
    return std::optional<int64_t>();
  });
  return symbols;
}

}  // namespace

Symbols::Symbols(const Program& program, const ImportRequest& options) {
  std::vector<std::string> symbols;
  std::string legend;
  for (const auto& [place, size] : sizesOfInputs(program)) {
    for (const std::string& symbol : symbolsOf(size)) {
      if (llvm::is_contained(symbols, symbol)) continue;
      symbols.push_back(symbol);
      const auto [input, dim] = llvm::StringRef(place).rsplit('.');
      legend += concat("\n  ", printable(symbol), " sets ",
                       dim.empty() ? "" : "dimension " + dim.str() + " of ", "the input ",
                       printable(input));
      if (size.example) legend += concat(", which was ", *size.example, " at the export");
    }
  }
  try {
    values_ = dims_ = arrays::bindSymbols(symbols, options.dims, options.fallbackDims);
  } catch (const Error& error) {
    throw Error(error.kind(), error.what() + legend);
  }
  if (dims_.empty()) return;
  checkRanges(program);
  checkGuards(program);
}

std::optional<int64_t> Symbols::find(const std::string& symbol) const {
  const auto found = values_.find(symbol);
  return found == values_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<int64_t> Symbols::valueOf(const Size& size) const {
  if (size.expression.empty()) return size.fixed;
  const std::optional<Number> value =
      evaluate(size.expression, [this](const std::string& symbol) { return find(symbol); });
  return value ? std::optional(integerOf(*value)) : std::nullopt;
}

std::optional<Shape> Symbols::valuesOf(const std::vector<Size>& sizes) const {
  Shape shape;
  for (const Size& size : sizes) {
    const std::optional<int64_t> value = valueOf(size);
    if (!value) return std::nullopt;
    shape.push_back(*value);
  }
  return shape;
}

void Symbols::learn(const Size& size, int64_t value) {
  if (!size.expression.starts_with("Symbol(")) return;
  for (const std::string& symbol : symbolsOf(size)) values_.emplace(symbol, value);
}

void Symbols::checkRanges(const Program& program) const {
  for (const auto& [expression, range] : program.ranges) {
    const std::optional<int64_t> value = valueOf({.expression = expression});
    if (!value) continue;
    const bool isLow = range.least && *value < *range.least;
    if (!isLow && *value <= range.most.value_or(INT64_MAX)) continue;
    refuse(arrays::asFlags(dims_), ": the program was exported for ", printable(expression),
           isLow ? " of at least " : " of at most ", isLow ? *range.least : range.most.value_or(0));
  }
}

// The graph holds only the branches that the example's sizes took.
void Symbols::checkGuards(const Program& program) const {
  std::map<std::string, std::optional<int64_t>> sizes;
  bool isAsExample = true;
  for (const auto& [place, size] : sizesOfInputs(program)) {
    sizes[place] = valueOf(size);
    isAsExample &= size.expression.empty() || sizes[place] == size.example;
  }
  if (isAsExample) return;
  for (const std::string& guard : program.guards) {
    const std::optional<Number> holds =
        evaluate(guard, [&](const std::string& place) { return sizes[place]; });
    if (holds && isTrue(*holds)) continue;
    refuse(arrays::asFlags(dims_), ": the export assumed ", printable(guard),
           holds ? "" : ", which cannot be checked", "; export the module at these sizes");
  }
}

}  // namespace partita::torch_import

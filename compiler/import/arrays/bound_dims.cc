#include "compiler/import/arrays/bound_dims.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita::arrays {
namespace {

// Exporters name dimensions such as `past + 1`, which a shell needs quoted.
std::string flagFor(const std::string& symbol, const std::string& size) {
  const bool isPlain = llvm::all_of(
      symbol, [](char c) { return llvm::isAlnum(c) || llvm::StringRef("_.:/-+").contains(c); });
  const char* quote = isPlain ? "" : "'";
  return concat("--dim ", quote, printable(symbol), "=", size, quote);
}

}  // namespace

BoundDims bindSymbols(const std::vector<std::string>& symbols, const BoundDims& given,
                      const BoundDims& fallback) {
  for (const auto& [symbol, size] : given) {
    if (llvm::is_contained(symbols, symbol)) continue;
    refuse(flagFor(symbol, concat(size)), ": no input has that dimension; ",
           symbols.empty() ? "their shapes are all fixed"
                           : "they have " + printable(llvm::join(symbols, ", ")));
  }
  BoundDims bound;
  std::vector<std::string> missing;
  for (const std::string& symbol : symbols) {
    const BoundDims& source = given.contains(symbol) ? given : fallback;
    if (!source.contains(symbol)) {
      missing.push_back(flagFor(symbol, "SIZE"));
      continue;
    }
    const int64_t size = source.at(symbol);
    if (size < 0) refuse(flagFor(symbol, concat(size)), ": a size cannot be negative");
    bound[symbol] = size;
  }
  if (!missing.empty()) {
    refuse("the inputs have symbolic dimensions with no size; add ", llvm::join(missing, " "));
  }
  return bound;
}

std::string asFlags(const BoundDims& dims) {
  std::vector<std::string> flags;
  for (const auto& [symbol, size] : dims) flags.push_back(flagFor(symbol, concat(size)));
  return llvm::join(flags, " ");
}

}  // namespace partita::arrays

#include "backend/emit/spelling.h"

#include "llvm/ADT/StringExtras.h"

namespace partita::backend {
namespace {

// Names end with what tells them apart.
std::string_view lastCharacters(std::string_view text, size_t count) {
  return text.substr(text.size() - std::min(text.size(), count));
}

const char* countName(const Dim& dim) {
  return dim.count == ir::Count::Tokens ? "tokens" : "sequences";
}

}  // namespace

const char* storageType(DType type) {
  if (type == DType::Bool) return "uint8_t";
  return isNarrowFloat(type) ? partita::nameOf(type) : registerType(type);
}

const char* registerType(DType type) {
  if (isFloat(type)) return "float";
  return type == DType::Bool ? "bool" : type == DType::I32 ? "int32_t" : "int64_t";
}

std::string enumText(DType type) {
  std::string name = llvm::StringRef(partita::nameOf(type)).upper();
  std::erase(name, '_');
  return "DType::" + (type == DType::Bool ? "Bool" : name);
}

const char* reductionText(Reduction reduction) {
  constexpr const char* kNames[] = {"Sum", "Max", "Min", "Product"};
  return kNames[static_cast<int>(reduction)];
}

std::string symbolName(const Symbol& symbol) {
  const auto& [kind, dim] = symbol;
  if (kind == Symbol::Kind::Microbatch) return "microbatch";
  if (symbol.isOfBlock()) {
    constexpr const char* kMembers[] = {"queries",  "keys",   "querySlot",  "keySlot",
                                        "queryRow", "keyRow", "firstQuery", "firstKey"};
    return concat("block.",
                  kMembers[static_cast<int>(kind) - static_cast<int>(Symbol::Kind::BlockQueries)]);
  }
  const bool isExtent = kind == Symbol::Kind::Extent;
  std::string text = dim.isUnit() ? "slice" : concat(isExtent ? "size" : "begin", dim.size);
  if (dim.varies()) text = concat(isExtent ? "" : "first_of_", countName(dim));
  if (!dim.axes.empty()) text += "_on";
  for (int axis : dim.axes) text += concat("_", axis);
  return text;
}

std::string symbolDefinition(const Symbol& symbol) {
  if (symbol.dim.axes.empty()) return wholeSizeText(symbol.dim);
  return concat(symbol.kind == Symbol::Kind::Extent ? "step.sliceSize(" : "step.sliceBegin(",
                wholeSizeText(symbol.dim), ", ", listText(symbol.dim.axes), ")");
}

std::string sizeText(const Size& size) {
  std::string product;
  for (const Symbol& symbol : size.symbols) {
    product += (product.empty() ? "" : " * ") + symbolName(symbol);
  }
  if (product.empty()) return std::to_string(size.factor);
  return size.factor == 1 ? product : concat(product, " * ", size.factor);
}

std::string wholeSizeText(const Dim& dim) {
  return dim.varies() ? concat("step.extents().", countName(dim)) : std::to_string(dim.size);
}

std::string indented(const std::string& text) {
  std::string result;
  for (llvm::StringRef line : llvm::split(llvm::StringRef(text).rtrim(), '\n')) {
    result += line.empty() ? "\n" : "  " + line.str() + "\n";
  }
  return result;
}

std::string commentText(std::string_view name) {
  std::string text;
  for (char letter : lastCharacters(name, 120)) {
    text += llvm::isAlnum(letter) || llvm::StringRef("./:-").contains(letter) ? letter : '_';
  }
  return text;
}

std::string identifierText(std::string_view name) {
  std::string text;
  for (char letter : lastCharacters(name, 48)) {
    if (llvm::isAlnum(letter)) {
      text += letter;
    } else if (!text.empty() && text.back() != '_') {
      text += '_';
    }
  }
  return text;
}

}  // namespace partita::backend

#include "backend/graph/spelling.h"

#include "llvm/ADT/StringExtras.h"

namespace partita::backend {
namespace {

// Names end with what tells them apart.
std::string_view lastCharacters(std::string_view text, size_t count) {
  return text.substr(text.size() - std::min(text.size(), count));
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
  return "DType::" +
         (type == DType::Bool ? "Bool" : llvm::StringRef(partita::nameOf(type)).upper());
}

const char* nameOf(Reduction reduction) {
  constexpr const char* kNames[] = {"Sum", "Max", "Min", "Product"};
  return kNames[static_cast<int>(reduction)];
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

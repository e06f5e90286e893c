#pragma once

// How generated source writes types, sizes and users' names.

#include <string>
#include <string_view>

#include "backend/graph/size.h"
#include "base/support/error.h"

namespace partita::backend {

// The type of an element in memory, and that of the variable which holds it.
const char* storageType(DType type);
const char* registerType(DType type);
std::string enumText(DType type);                // "DType::BF16"
const char* reductionText(Reduction reduction);  // "Sum"

std::string symbolName(const Symbol& symbol);
std::string symbolDefinition(const Symbol& symbol);
std::string sizeText(const Size& size);
// Of the dimension before it is split.
std::string wholeSizeText(const Dim& dim);

// "{0, 2}"
template <class Range>
std::string listText(const Range& items) {
  std::string text;
  for (const auto& item : items) text += concat(text.empty() ? "" : ", ", item);
  return "{" + text + "}";
}

std::string indented(const std::string& text);

// A name cannot end a comment, start a line, or be anything but a word in these.
std::string commentText(std::string_view name);
std::string identifierText(std::string_view name);

}  // namespace partita::backend

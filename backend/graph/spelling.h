#pragma once

// How generated source writes types and users' names.

#include <string>
#include <string_view>

#include "base/layout/dtype.h"

namespace partita::backend {

// The type of an element in memory, and that of the variable which holds it.
const char* storageType(DType type);
const char* registerType(DType type);
std::string enumText(DType type);         // "DType::BF16"
const char* nameOf(Reduction reduction);  // "Sum"

// A name cannot end a comment, start a line, or be anything but a word in these.
std::string commentText(std::string_view name);
std::string identifierText(std::string_view name);

}  // namespace partita::backend

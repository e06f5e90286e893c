#pragma once

#include "llvm/ADT/StringRef.h"

namespace partita::ir {

// On a graph whose rows hold several documents. Each starts at a 0 of the input `position_ids`.
constexpr llvm::StringLiteral kPackedAttr = "partita.packed";

}  // namespace partita::ir

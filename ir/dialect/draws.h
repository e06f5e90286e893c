#pragma once

#include "llvm/ADT/StringRef.h"

namespace partita::ir {

// On a dropout with `jitter`: it draws in a step that evaluates too.
constexpr llvm::StringLiteral kAlwaysDrawsAttr = "partita.always_draws";

}  // namespace partita::ir

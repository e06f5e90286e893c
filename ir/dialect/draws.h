#pragma once

#include "llvm/ADT/StringRef.h"

namespace partita::ir {

// On a dropout with `jitter`: it draws in a step that evaluates too.
constexpr llvm::StringLiteral kAlwaysDrawsAttr = "partita.always_draws";
// On a graph: attention is not recognised across a dropout of its weights.
constexpr llvm::StringLiteral kUnfusedDropoutAttr = "partita.unfused_dropout";

}  // namespace partita::ir

#pragma once

#include "llvm/ADT/StringRef.h"

namespace partita::ir {

// On a parameter: it stays f32 under any --dtype, and so does a product that reads it.
constexpr llvm::StringLiteral kKeepsF32Attr = "partita.keeps_f32";

}  // namespace partita::ir

#pragma once

#include "base/program/decoding.h"
#include "ir/dialect/dialect.h"

namespace partita::ir {

// On the graph of a generation step: its DecodingRules, as JSON.
constexpr llvm::StringLiteral kDecodingAttr = "partita.decoding";

}  // namespace partita::ir

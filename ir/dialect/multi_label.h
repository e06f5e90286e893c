#pragma once

#include "ir/dialect/dialect.h"

namespace partita::ir {

// On an output of logits whose classes do not exclude each other: its cross-entropy is binary.
constexpr llvm::StringLiteral kMultiLabelAttr = "partita.multi_label";

}  // namespace partita::ir

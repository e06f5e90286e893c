#pragma once

// Parameters whose values are those of a narrow format. Their type says what those are computed in.

#include "base/program/manifest.h"
#include "ir/dialect/dialect.h"

namespace partita::ir {

// On such a parameter: a NarrowWeight's `columns`, `inner` and `rounding`. If it has a NarrowFile,
// `stored` has the JSON of all of it instead.
constexpr llvm::StringLiteral kNarrowAttr = "partita.narrow";
// On a parameter that --quantize leaves alone.
constexpr llvm::StringLiteral kStaysWideAttr = "partita.stays_wide";

std::optional<NarrowWeight> narrowOf(ParameterOp op);
void setNarrow(ParameterOp op, const NarrowWeight& narrow);
// The same, if a program also holds the parameter narrow: it is frozen, and has whole rows.
std::optional<NarrowWeight> heldNarrowOf(ParameterOp op);

std::string findNarrowFault(ParameterOp op);

}  // namespace partita::ir

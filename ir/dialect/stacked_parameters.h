#pragma once

// Parameters that are many tensors on disk. Their labels are StackedNames.

#include "base/program/manifest.h"
#include "ir/dialect/dialect.h"

namespace partita::ir {

// On such a parameter. `file` and `offset` say where its first member lies, and this lists the
// others, each as ["file", offset]. It is empty if they have no files.
constexpr llvm::StringLiteral kStackedAttr = "partita.stacked";

inline bool isStacked(ParameterOp op) { return op->hasAttr(kStackedAttr); }
void markStacked(ParameterOp op);

// Where the values lie, in equal parts: one place, one for each member, or none without a file.
std::vector<FilePlace> filePlacesOf(ParameterOp op);
void setFilePlaces(ParameterOp op, const std::vector<FilePlace>& places);

std::string findStackFault(ParameterOp op);

}  // namespace partita::ir

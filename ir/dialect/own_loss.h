#pragma once

#include "ir/dialect/dialect.h"

namespace partita::ir {

// On a graph: its loss is a scalar that the model computes, so it has no label columns.
constexpr llvm::StringLiteral kOwnLossAttr = "partita.own_loss";

inline bool hasOwnLoss(mlir::ModuleOp graph) { return graph->hasAttr(kOwnLossAttr); }

}  // namespace partita::ir

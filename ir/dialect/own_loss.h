#pragma once

#include "ir/dialect/dialect.h"

namespace partita::ir {

// On a graph: its loss is a scalar that the model computes, so it has no label columns.
constexpr llvm::StringLiteral kOwnLossAttr = "partita.own_loss";

// On such a graph: the batch is its first input's second dimension, as nn.LSTM has it by default.
constexpr llvm::StringLiteral kBatchSecondAttr = "partita.batch_second";

inline bool hasOwnLoss(mlir::ModuleOp graph) { return graph->hasAttr(kOwnLossAttr); }

}  // namespace partita::ir

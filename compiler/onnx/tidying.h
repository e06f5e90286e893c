#pragma once

#include "ir/dialect.h"

namespace partita::onnx_import {

// Erases what no output needs, such as the shape arithmetic. Inputs stay.
void eraseUnusedOps(mlir::ModuleOp graph);

// Numbers the ops that share a name, and likewise the parameters. Of several, the first that is in
// `favoured` keeps it.
void makeNamesUnique(mlir::ModuleOp graph, const llvm::DenseSet<mlir::Operation*>& favoured);

}  // namespace partita::onnx_import

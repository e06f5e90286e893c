#pragma once

#include "compiler/import/onnx/dimensions.h"
#include "compiler/import/onnx/weights/weights.h"
#include "ir/dialect/dialect.h"

namespace partita::onnx_import {

// Fills an empty graph from a model whose ops are all supported.
void translate(const Model& model, const ModelWeights& weights, Storage& storage,
               const BoundDims& dims, const std::optional<TrainingJob>& training,
               mlir::ModuleOp graph);

}  // namespace partita::onnx_import

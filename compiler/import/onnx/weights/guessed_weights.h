#pragma once

#include "compiler/import/onnx/weights/weight_editor.h"
#include "compiler/import/onnx/weights/weights.h"

namespace partita::onnx_import {

// For a graph that records no roles: goes by initializers' names and by the operands that they are.
ModelWeights guessWeights(const Model& model, WeightEditor& editor, bool trains);

}  // namespace partita::onnx_import

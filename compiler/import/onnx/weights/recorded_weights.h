#pragma once

#include "compiler/import/onnx/weights/torch_record.h"
#include "compiler/import/onnx/weights/weight_editor.h"
#include "compiler/import/onnx/weights/weights.h"

namespace partita::onnx_import {

// For a graph with PyTorch's signature: gives each of the module's tensors one initializer.
ModelWeights followRecord(const Signature& signature, WeightEditor& editor, bool trains);

}  // namespace partita::onnx_import

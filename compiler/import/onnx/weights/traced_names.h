#pragma once

// What is left of a PyTorch module in a file without a signature: the tracing exporter names nodes
// after their modules, and the default one notes those in each node.

#include "compiler/import/onnx/weights/places.h"
#include "compiler/import/onnx/weights/weights.h"

namespace partita::onnx_import {

// Whether the exporter made the name up.
bool isNameless(const std::string& name);

// The tracing exporter stores one of all equal tensors, and makes the others Identity nodes.
void partMergedInitializers(Graph& graph, const WeightEditor& editor);

// Gives folded weights their modules' names, and ties those that are copies of one tensor.
void restoreTracedNames(const Places& places, WeightEditor& editor, ModelWeights& weights);

}  // namespace partita::onnx_import

#pragma once

// What a recorded call does in training, and its ONNX nodes leave out.

#include "compiler/import/onnx/weights/recorded_uses.h"
#include "compiler/import/onnx/weights/weights.h"

namespace partita::onnx_import {

// The exporter drops a bias that is all zeros.
void restoreBiases(const Signature& signature, const RecordedGraph& recorded, WeightEditor& editor);

// Batch norms' training mode, attention's dropout, lookups' padding rows, and `detach`.
void restoreTraining(const Signature& signature, const RecordedGraph& recorded, Graph& graph,
                     ModelWeights& weights);

// A product or a convolution that a batch norm was folded into.
bool hasFoldedNorm(const TorchCall& call, const Node& node);

}  // namespace partita::onnx_import

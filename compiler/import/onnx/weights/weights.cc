#include "compiler/import/onnx/weights/weights.h"

#include "compiler/import/onnx/weights/guessed_weights.h"
#include "compiler/import/onnx/weights/recorded_weights.h"

namespace partita::onnx_import {

ModelWeights recoverWeights(Model& model, const Storage& storage, bool trains) {
  WeightEditor editor(model.graph, storage);
  const Signature signature = signatureOf(model.graph);
  ModelWeights weights = signature.tensors.empty() ? guessWeights(model, editor, trains)
                                                   : followRecord(signature, editor, trains);
  editor.finish();
  if (!model.producer.empty()) weights.otherRole = Role::Unsettled;
  std::erase_if(weights.names,
                [](const auto& entry) { return entry.second == ModuleTensor{{entry.first}}; });
  return weights;
}

}  // namespace partita::onnx_import

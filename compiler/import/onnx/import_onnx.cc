#include "compiler/import/onnx/import_onnx.h"

#include "base/support/text.h"
#include "compiler/import/onnx/step_list.h"
#include "compiler/import/onnx/supported_ops.h"
#include "compiler/import/onnx/translator.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/weight_notes.h"

namespace partita {
namespace {

void addPins(const onnx_import::Model& model, mlir::ModuleOp graph) {
  for (const auto& [key, strategy] : model.metadata) {
    llvm::StringRef name = key;
    if (name.consume_front("partita.shard.")) {
      ir::addPin(graph, concat(name.str(), "=", strategy));
    } else if (name.starts_with("partita.")) {
      refuse("the metadata key ", printable(key), " is unknown; a pin's is partita.shard.NAME");
    }
  }
}

std::string batchDimOf(const onnx_import::Graph& graph) {
  for (const onnx_import::Port& input : graph.inputs) {
    if (input.shape->empty()) continue;
    const auto* symbol = std::get_if<std::string>(&input.shape->front());
    return symbol != nullptr ? *symbol : "";
  }
  return "";
}

bool readsSizes(const onnx_import::Model& model) {
  return !model.functions.empty() || llvm::any_of(model.graph.nodes, [](const auto& node) {
    return node.op.type == "Shape" || node.op.type == "Size" || onnx_import::isIf(node.op);
  });
}

}  // namespace

OnnxImport importOnnx(const std::filesystem::path& file, const ImportRequest& options,
                      mlir::ModuleOp graph) {
  onnx_import::Storage storage(file);
  try {
    onnx_import::Model model = onnx_import::parseModel(storage.modelBytes());
    onnx_import::checkOps(model);
    if (options.numLabels) refuse("--num-labels applies only to a Hugging Face folder");
    const onnx_import::BoundDims dims = onnx_import::bindDimensions(model.graph.inputs, options);
    const onnx_import::StepList steps(model, storage);
    onnx_import::ModelWeights weights;
    if (!options.weightsAsStored) {
      weights = onnx_import::recoverWeights(model, storage, options.training.has_value());
    }
    if (options.training && !weights.whyUntrainable.empty()) {
      refuse("--train: ", weights.whyUntrainable,
             ", or train the graph as it is with --weights-as-stored");
    }
    onnx_import::translate(model, weights, storage, dims, options.training, graph);
    if (options.training) ir::setAbsentParameters(graph, weights.absent);
    addPins(model, graph);
    return {dims,
            batchDimOf(model.graph),
            readsSizes(model),
            std::move(weights.names),
            storage.scratch(),
            steps.linesFor(graph)};
  } catch (const Error& error) {
    throw Error(error.kind(), concat(printable(file.string()), ": ", error.what()));
  }
}

}  // namespace partita

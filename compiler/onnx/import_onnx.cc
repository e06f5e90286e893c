#include "compiler/onnx/import_onnx.h"

#include "base/text.h"
#include "compiler/onnx/supported_ops.h"
#include "compiler/onnx/translator.h"
#include "ir/annotations.h"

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

}  // namespace

std::map<std::string, int64_t> importOnnx(const std::filesystem::path& file,
                                          const ImportOptions& options, mlir::ModuleOp graph) {
  const onnx_import::Storage storage(file);
  try {
    const onnx_import::Model model = onnx_import::parseModel(storage.modelBytes());
    onnx_import::checkOps(model);
    if (options.numLabels) refuse("--num-labels applies only to a Hugging Face folder");
    onnx_import::BoundDims dims = onnx_import::bindDimensions(model.graph.inputs, options);
    onnx_import::translate(model, storage, dims, options.training, graph);
    addPins(model, graph);
    return dims;
  } catch (const Error& error) {
    throw Error(error.kind(), concat(printable(file.string()), ": ", error.what()));
  }
}

}  // namespace partita

#pragma once

#include <filesystem>

#include "base/checkpoints/adapter_record.h"
#include "compiler/import/onnx/import_onnx.h"
#include "compiler/import/torch/import_torch.h"
#include "ir/dialect/dialect.h"

namespace partita {

struct ImportedModel {
  mlir::OwningOpRef<mlir::ModuleOp> graph;
  std::map<std::string, int64_t> dims;  // The symbolic dimensions that were bound.
  std::optional<OnnxImport> onnx;
  std::optional<TorchImport> torch;
  std::string usedFields;  // Of a Hugging Face config.
  std::optional<AdapterRecord> adapter;

  // Of an exported module. Empty for any other model.
  ModuleNames moduleNames() const {
    return onnx ? onnx->moduleNames : torch ? torch->moduleNames : ModuleNames();
  }
};

enum class ModelFormat { Unknown, Onnx, Torch, Mlir, HuggingFace };

// By the path alone: any folder counts as Hugging Face's.
ModelFormat formatOf(const std::filesystem::path& model);

// Picks the importer by the path.
ImportedModel importModel(const std::filesystem::path& model, const ImportRequest& options,
                          mlir::MLIRContext& context);

ImportedModel importModel(const HeldProgram& program, const ImportRequest& options,
                          mlir::MLIRContext& context);

// Does to a graph that was built in memory what importing its .mlir file would.
void prepareBuiltModel(mlir::ModuleOp graph, const ImportRequest& options, const std::string& name);

}  // namespace partita

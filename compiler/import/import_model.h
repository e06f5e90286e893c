#pragma once

#include <filesystem>

#include "compiler/import/onnx/import_onnx.h"
#include "ir/dialect/dialect.h"

namespace partita {

struct ImportedModel {
  mlir::OwningOpRef<mlir::ModuleOp> graph;
  std::map<std::string, int64_t> dims;  // The symbolic dimensions that were bound.
  std::optional<OnnxImport> onnx;
};

// Picks the importer by the path.
ImportedModel importModel(const std::filesystem::path& model, const ImportOptions& options,
                          mlir::MLIRContext& context);

// Gives all the graph's dropout ops one rate. Refuses a rate above 0 if it has none.
void overrideDropout(mlir::ModuleOp graph, double rate);

}  // namespace partita

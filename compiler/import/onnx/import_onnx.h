#pragma once

#include <filesystem>

#include "base/checkpoints/module_names.h"
#include "base/support/files.h"
#include "compiler/import/import_request.h"
#include "ir/dialect/dialect.h"

namespace partita {

struct OnnxImport {
  std::map<std::string, int64_t> dims;  // The symbolic dimensions that were bound.
  std::string batchDim;                 // The first input's first, if it is one of those.
  bool readsSizes = false;              // Whether the model can tell how large a tensor is.
  ModuleNames moduleNames;
  // Holds the weights that the file has not as arrays. It must outlive the graph's use.
  std::shared_ptr<TemporaryFolder> scratch;
  std::vector<std::string> steps;  // See step_list.h.
};

// Fills an empty graph.
OnnxImport importOnnx(const std::filesystem::path& file, const ImportRequest& options,
                      mlir::ModuleOp graph);

}  // namespace partita

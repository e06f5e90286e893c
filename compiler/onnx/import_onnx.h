#pragma once

#include <filesystem>

#include "compiler/import_options.h"
#include "ir/dialect.h"

namespace partita {

// Fills an empty graph, and returns the symbolic dimensions that it bound. Throws an Error.
std::map<std::string, int64_t> importOnnx(const std::filesystem::path& file,
                                          const ImportOptions& options, mlir::ModuleOp graph);

}  // namespace partita

#pragma once

// Writes and builds compiled folders.

#include "backend/backend.h"
#include "compiler/job.h"

namespace partita {

constexpr const char* kProgramName = "program";
constexpr const char* kLibraryName = "libpartita_model.so";

// Partitions a planned graph, and writes all that a build needs into an existing folder.
backend::Summary writeFolder(mlir::ModuleOp graph, const Job& job,
                             const std::filesystem::path& folder);

// Builds them side by side, and leaves only the program and the library in each.
void buildFolders(const std::vector<std::filesystem::path>& folders);

}  // namespace partita

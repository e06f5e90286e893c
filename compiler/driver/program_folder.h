#pragma once

// Writes and builds compiled folders.

#include "backend/backend.h"
#include "compiler/driver/job.h"

namespace partita {

constexpr const char* kProgramName = "program";
constexpr const char* kLibraryName = "libpartita_model.so";

backend::Options backendOptionsOf(const Job& job);

// Lowers a planned graph, and writes all that a build needs into an existing folder.
backend::Summary writeFolder(mlir::ModuleOp graph, const std::optional<TrainingJob>& training,
                             const Job& job, const std::filesystem::path& folder);

// Builds them side by side, and leaves only the program and the library in each. The build's own
// files go under `scratchParent`, or else in the system's temporary folder.
void buildFolders(const std::vector<std::filesystem::path>& folders,
                  const std::filesystem::path& scratchParent = {});

}  // namespace partita

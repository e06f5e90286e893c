#pragma once

#include <mutex>

#include "compiler/driver/compiler.h"
#include "compiler/driver/job.h"

namespace partita {

// Compiles a plan of a job that is for building, as `compile` describes. It uses up the graph.
// `afterwards` runs once the folder is in place, while signals still wait. `held` guards the
// model's context, and is let go while the program builds. `scratchParent` is as for buildFolders.
Compilation compileFolder(const Job& job, PlannedGraph planned, const std::filesystem::path& folder,
                          bool build, llvm::function_ref<void()> afterwards = nullptr,
                          std::mutex* held = nullptr,
                          const std::filesystem::path& scratchParent = {});

}  // namespace partita

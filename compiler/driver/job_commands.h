#pragma once

// The commands of compiler.h, for a front end that makes the job itself. These throw an Error.

#include "compiler/driver/compiler.h"
#include "compiler/driver/job.h"

namespace partita {

PlanReport planJob(const Job& job, bool compareWithBf16);

// The job must be for building. `scratchParent` is as for buildFolders.
Compilation compileJob(const Job& job, const std::filesystem::path& folder, bool build,
                       const std::filesystem::path& scratchParent = {});

}  // namespace partita

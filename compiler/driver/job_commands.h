#pragma once

// The commands of compiler.h, for a front end that makes the job itself. These throw an Error.

#include "compiler/driver/compiler.h"
#include "compiler/driver/job.h"

namespace partita {

PlanReport planJob(const Job& job, bool compareWithBf16);

// The job must be for building.
Compilation compileJob(const Job& job, const std::filesystem::path& folder, bool build);

}  // namespace partita

#pragma once

#include "compiler/driver/compiler.h"
#include "compiler/driver/job.h"

namespace partita {

// Refuses a job that cannot be run on this machine, or against one device.
void requireVerifiable(const Job& job);

// Runs the plan and a one-device program, on `inputFile` or on seeded random inputs.
Verification verifyPlan(const Job& job, const PlannedGraph& planned,
                        const std::optional<std::filesystem::path>& inputFile);

}  // namespace partita

#pragma once

#include <string>

#include "base/checkpoints/reader.h"
#include "base/program/manifest.h"
#include "strategy/plan/plan.h"

namespace partita::checkpoint {

// The manifest, as far as weights go, of a program that has `plan` and holds all of the checkpoint.
// Refuses a plan of another model, or one that leaves a parameter's place open.
Manifest plannedWeights(const CheckpointReader& checkpoint, const std::string& checkpointName,
                        const Plan& plan, const std::string& planName);

// Ends a refusal of a strategy file that does not say enough.
std::string adviseOnCompleting(const std::string& planName);

}  // namespace partita::checkpoint

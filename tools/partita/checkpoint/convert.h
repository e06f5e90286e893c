#pragma once

#include <filesystem>
#include <string>

#include "base/checkpoints/weight_checkpoint.h"
#include "strategy/plan/plan.h"

namespace partita::checkpoint {

// Writes all of the checkpoint `source` to `target`, as a job with `plan` would have saved it, and
// returns the new index. An earlier checkpoint at `target` is refused unless `overwrites`, and then
// stays whole until this is.
CheckpointIndex convertCheckpoint(const std::filesystem::path& source, const Plan& plan,
                                  const std::string& planName, const std::filesystem::path& target,
                                  bool overwrites = false);

}  // namespace partita::checkpoint

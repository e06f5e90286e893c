#pragma once

// Which rank saves what. Saving and converting both follow this.

#include <cstdint>
#include <vector>

#include "base/checkpoints/overlap.h"
#include "base/checkpoints/weight_checkpoint.h"
#include "base/program/manifest.h"

namespace partita {

// The role under which a checkpoint has the values of a weight that is no constant.
SavedRole savedRoleOf(WeightRole role);

struct Share {
  const ProgramWeight* weight;  // In the rank's own stage, unless it is unused.
  SavedRole role;
  Slice slice;  // May be empty.
};

// Each tensor comes from the first stage that holds it, and each slice from the first rank there.
// A master stands for its parameter. What no stage holds is whole on rank 0.
std::vector<Share> sharesOf(const Manifest& job, int64_t rank);

}  // namespace partita

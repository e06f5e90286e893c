#pragma once

#include <ostream>

#include "base/checkpoints/weight_checkpoint.h"

namespace partita::checkpoint {

// "8 devices in 2 stages"
std::string describeDevices(const CheckpointIndex& index);

void printListing(std::ostream& out, const CheckpointIndex& index);
void printJson(std::ostream& out, const CheckpointIndex& index);

}  // namespace partita::checkpoint

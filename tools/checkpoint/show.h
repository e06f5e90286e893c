#pragma once

#include <ostream>

#include "base/weight_checkpoint.h"

namespace partita::checkpoint {

void printListing(std::ostream& out, const CheckpointIndex& index);
void printJson(std::ostream& out, const CheckpointIndex& index);

}  // namespace partita::checkpoint

#pragma once

#include <filesystem>

#include "runtime/cli/options.h"

namespace partita::runtime {

// launchRanks for `program generate`. Streams that only this process has, such as its standard
// input, reach rank 0 through named pipes: several releases of mpirun lose or repeat parts of a
// long input.
int launchGeneration(const std::filesystem::path& program, const Options& options, int64_t ranks);

}  // namespace partita::runtime

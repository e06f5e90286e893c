#pragma once

// A job that the program starts for itself, and how it is stopped.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/support/error.h"
#include "runtime/core/external_ranks.h"
#include "runtime/core/ranks.h"

namespace partita::runtime {

// Runs `ranks` copies of the program under mpirun, and returns the exit status. Passes on their
// notes, and throws their first error; what mpirun says is shown only if there is nothing better.
int launchRanks(const std::filesystem::path& program, const std::vector<std::string>& arguments,
                int64_t ranks);

// Collective. From now on SIGTERM, SIGINT, SIGHUP, SIGPIPE and SIGUSR1 are only recorded, so that
// the job can save first. A second SIGINT still ends it at once.
void deferStopSignals(const Ranks& ranks);
// One of those, with SIGTERM for SIGUSR1, or 0.
int deferredStopSignal();

}  // namespace partita::runtime

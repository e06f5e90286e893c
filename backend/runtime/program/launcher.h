#pragma once

// Both ends of a job that the program starts for itself.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "backend/runtime/program/external_ranks.h"
#include "backend/runtime/ranks.h"
#include "base/error.h"

namespace partita::runtime {

// Runs `ranks` copies of the program under mpirun, and returns the exit status. Passes on their
// notes, and throws their first error; what mpirun says is shown only if there is nothing better.
int launchRanks(const std::filesystem::path& program, const std::vector<std::string>& arguments,
                int64_t ranks);

// Collective. From now on SIGTERM, SIGINT and SIGUSR1 are only recorded, so that the job can save
// first. A second SIGINT still ends it at once.
void deferStopSignals(const Ranks& ranks);
// SIGTERM, SIGINT or 0.
int deferredStopSignal();

void reportNote(const std::string& note);
// On a terminal each line replaces the one before. Elsewhere only a few are printed.
void reportProgress(const std::string& line, bool isLast);
// Before other output: leaves the line that a terminal shows as it is.
void endProgress();
// Prints the error, for launchRanks if that is listening and else for the user.
void reportError(const Error& error);
// The status with which a rank that has reported `error` leaves. launchRanks has the real one from
// the report, and mpirun takes a second or two longer over any but 0.
int exitStatusAfter(const Error& error);

}  // namespace partita::runtime

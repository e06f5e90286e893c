#pragma once

#include <memory>

#include "runtime/cli/options.h"
#include "runtime/core/compiled_folder.h"
#include "runtime/core/ranks.h"
#include "runtime/core/session.h"

namespace partita::runtime {

// One rank's part in `program run`. The caller holds the session, because after an error that is
// not shared, tearing it down could wait for the other ranks for ever.
void runCommand(const CompiledFolder& folder, const Options& options, const Ranks& ranks,
                std::unique_ptr<Session>& session);

// On rank 0. The first refuses a --profile that cannot be written; the second writes it, and prints
// its table and the line of JSON.
void checkProfilePath(const Options& options);
void printBenchmark(const Benchmark& benchmark, const Options& options,
                    const std::string& moreFields = "");
// A line of standard output, at once.
void printResult(const std::string& line);

// From now on SIGTERM and SIGINT end the process at once, leaving no part of an output file.
void exitOnStopSignals();
// For a process that is about to end without unwinding. Safe in a signal handler.
void removeUnfinishedOutput();

}  // namespace partita::runtime

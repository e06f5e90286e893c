#pragma once

// What --profile prints and writes.

#include <string>

#include "runtime/core/loaded_step.h"

namespace partita::runtime {

// For the first rank of each stage: its launches, slowest first. Those whose names differ only in
// their layer, and that do the same work, share a row.
std::string profileTable(const Profile& profile);

// In Chrome's trace event format, with a process for each rank.
std::string profileTrace(const Profile& profile);

}  // namespace partita::runtime

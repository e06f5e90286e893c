#pragma once

// Ranks that stay up, and answer the calls of a process on their host, such as Python's.

#include <string>

#include "runtime/core/compiled_folder.h"
#include "runtime/core/ranks.h"

namespace partita::runtime::resident {

// Collective. Returns when the caller hangs up. It throws a failure that not all ranks have.
void answerCalls(const CompiledFolder& folder, const Ranks& ranks, const std::string& socket);

// For the process that the caller started: it gets SIGTERM once the caller is gone.
void endWithCaller();

}  // namespace partita::runtime::resident

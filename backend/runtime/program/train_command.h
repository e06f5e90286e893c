#pragma once

#include <memory>

#include "backend/runtime/compiled_folder.h"
#include "backend/runtime/program/options.h"
#include "backend/runtime/ranks.h"
#include "backend/runtime/training/training_session.h"

namespace partita::runtime {

// One rank's part in `program train`. Returns the exit status. The caller holds the session, for
// the reason that runCommand gives.
int trainCommand(const CompiledFolder& folder, const Options& options, const Ranks& ranks,
                 std::unique_ptr<TrainingSession>& session);

}  // namespace partita::runtime

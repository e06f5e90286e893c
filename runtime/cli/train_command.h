#pragma once

#include <memory>

#include "runtime/cli/options.h"
#include "runtime/core/compiled_folder.h"
#include "runtime/core/ranks.h"
#include "runtime/train/training_session.h"

namespace partita::runtime {

// One rank's part in `program train`. Returns the exit status. The caller holds the session, for
// the reason that runCommand gives.
int trainCommand(const CompiledFolder& folder, const Options& options, const Ranks& ranks,
                 std::unique_ptr<TrainingSession>& session);

}  // namespace partita::runtime

#pragma once

#include <memory>

#include "runtime/cli/options.h"
#include "runtime/serve/engine.h"

namespace partita::runtime {

// One rank's part in `program generate`. The caller holds the engine, as it does runCommand's
// session.
void generateCommand(const CompiledFolder& folder, const Options& options, const Ranks& ranks,
                     std::unique_ptr<Engine>& engine);

}  // namespace partita::runtime

#pragma once

#include <memory>

#include "backend/runtime/generation/engine.h"
#include "backend/runtime/program/options.h"

namespace partita::runtime {

// One rank's part in `program generate`. The caller holds the engine, as it does runCommand's
// session.
void generateCommand(const CompiledFolder& folder, const Options& options, const Ranks& ranks,
                     std::unique_ptr<Engine>& engine);

}  // namespace partita::runtime

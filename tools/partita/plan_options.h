#pragma once

#include "CLI/CLI.hpp"

#include "compiler/driver/options.h"

namespace partita::cli {

// The options that plan, compile and verify share.
void addPlanOptions(CLI::App& command, Options& options);

}  // namespace partita::cli

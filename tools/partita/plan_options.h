#pragma once

#include "CLI/CLI.hpp"

#include "strategy/plan/plan.h"

namespace partita::cli {

// A flag for each row of the table of options, which plan, compile and verify share.
void addPlanOptions(CLI::App& command, OptionWords& words);

}  // namespace partita::cli

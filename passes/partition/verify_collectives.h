#pragma once

#include "ir/dialect.h"
#include "passes/partition/schedule.h"

namespace partita::passes {

// Each rank's collectives in a graph whose reshards are lowered.
Schedule scheduleOf(mlir::ModuleOp graph);

// Throws an Error that says where the ranks would hang or disagree.
void verifySchedule(const Schedule& schedule);

}  // namespace partita::passes

#pragma once

#include "base/schedules/pipeline_schedule.h"
#include "ir/dialect/dialect.h"
#include "passes/partition/schedule.h"

namespace partita::passes {

// Whether the op waits for other ranks of its stage.
bool isCollective(mlir::Operation* op);

// Each rank's collectives in a graph whose reshards are lowered.
Schedule scheduleOf(mlir::ModuleOp graph);

// A whole step of such a graph that has pieces: its messages, collectives and sums over stages, in
// the order of `turns`. Two ranks stand for each stage that has several, and one collective for
// each run of them.
Schedule scheduleOfStages(mlir::ModuleOp graph, const PipelineSchedule& turns);

// Throws an Error that says where the ranks would hang or disagree.
void verifySchedule(const Schedule& schedule);

}  // namespace partita::passes

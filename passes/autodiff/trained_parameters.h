#pragma once

#include "base/program/training.h"
#include "ir/dialect/dialect.h"

namespace partita::passes {

// Gives each parameter of a graph that has its loss the role that the job and the importer's notes
// (ir/dialect/weight_notes.h) call for. Refuses to guess, and to leave out what should be trained.
void markTrained(mlir::ModuleOp graph, const TrainingJob& job,
                 const std::vector<std::string>& allNames);

// The names that a glob may match, also of the parameters that the loss will not need.
std::vector<std::string> allParameterNames(mlir::ModuleOp graph);

}  // namespace partita::passes

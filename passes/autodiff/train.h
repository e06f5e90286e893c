#pragma once

// From a model to its training step. The three stages go around the other phases:
//   import, attachLoss, normalise, shrinkToMicrobatch, plan, buildTrainingStep, partition.
// Inference has no loss, and takes buildInferenceStep instead.

#include "base/program/manifest.h"
#include "ir/dialect/dialect.h"
#include "ir/pass/guarded_pass.h"

namespace partita::passes {

// The one output of a graph that has a loss and is not yet a training step.
constexpr llvm::StringLiteral kLossesOutput = "partita.losses";

// Adds the labels as an input and replaces the outputs by each element's loss, or keeps just the
// model's own loss. Gives the parameters that are trained that role, and routers the job's weight
// for their loss.
void attachLoss(mlir::ModuleOp graph, const TrainingJob& job);

// The rows of the batch, or 0 if it cannot be cut into microbatches.
int64_t rowsToCut(mlir::ModuleOp graph);
// Leaves the graph the rows of one microbatch. Refuses a graph whose rows affect each other.
void shrinkToMicrobatch(mlir::ModuleOp graph, int64_t microbatches);

// Adds the backward pass, the loop over microbatches and the optimizer to a planned graph, whose
// inputs and outputs are then those of base/program/training.h. Gradient ops have the strategy of
// their forward op, and a gradient is brought straight to the layout that its value was computed
// in. A graph with several stages is cut into pieces; see ir/dialect/pieces.h.
ProgramTraining buildTrainingStep(mlir::ModuleOp graph, const TrainingJob& job,
                                  Verifying verifying = Verifying::AfterEach);

// Gives a planned graph the stages and microbatches of its pipeline, if it has any. Returns the
// rows of the whole batch, or 0 if they affect each other.
int64_t buildInferenceStep(mlir::ModuleOp graph);

}  // namespace partita::passes

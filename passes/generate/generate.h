#pragma once

// A generation step is planned at the sizes of a step that decodes, and compiled at its limits.

#include "ir/dialect/generation.h"
#include "passes/passes.h"

namespace partita::passes {

using StepSizes = ResizeOptions;

// Changes those dimensions all through a normalised graph. Strategies and layouts stay.
void resizeStep(mlir::ModuleOp graph, const StepSizes& sizes);

// A reshard would give paged attention a copy to write into, which the next step would not see.
void holdCachesInPlace(mlir::ModuleOp graph);

// Gives a planned graph the form that base/program/generation.h promises: the largest sizes, one
// input for the batch, caches that lie where they are used, and whole logits.
void buildGenerationStep(mlir::ModuleOp graph, const ProgramGeneration& generation);

}  // namespace partita::passes

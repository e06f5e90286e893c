#pragma once

// A generation step is planned at the sizes of a step that decodes, and compiled at its limits.

#include "ir/dialect/generation.h"

namespace partita::passes {

struct StepSizes {
  int64_t tokens = 1, sequences = 1;
  int64_t listedPages = 1;  // Of all the sequences together.
  int64_t cachePages = 1;
};

// Changes those dimensions all through a normalised graph. Strategies and layouts stay.
void resizeStep(mlir::ModuleOp graph, const StepSizes& sizes);

// Gives a planned graph the form that base/program/generation.h promises: the largest sizes, one
// input for the batch, caches that lie where they are used, and whole logits.
void buildGenerationStep(mlir::ModuleOp graph, const ProgramGeneration& generation);

}  // namespace partita::passes

#pragma once

// The statements that round weights to FP8, and transpose them. Weights change only between steps.

#include "backend/step/dialect.h"

namespace partita::backend::step {

// Moves the rounding to the start of its piece, so that gathers of the codes can set off early. In
// a loop over microbatches, only the first then runs these statements, and their results last.
// Unless it `keepsTransposed`, each product still transposes for itself.
void scheduleWeightCasts(ProgramOp program, bool keepsTransposed);

// Whether only the first microbatch runs it.
bool runsOnce(mlir::Operation* statement);
// Whether it holds weights, or their codes.
bool holdsWeights(BufferOp buffer);

}  // namespace partita::backend::step

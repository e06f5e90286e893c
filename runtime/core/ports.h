#pragma once

// Where a generated CPU step finds its large inputs and outputs: in the activations, unless a
// caller has lent memory for them. `bytes` is the size of the step's buffer at `offset`.

#include <cstdint>

#include "runtime/core/step.h"

namespace partita::runtime {

// It also takes the offset of a buffer that is no input.
void* inputAt(Step& step, int64_t offset, int64_t bytes);
// A step finds an output either always or never in this way.
void* outputAt(Step& step, int64_t offset, int64_t bytes);

}  // namespace partita::runtime

#pragma once

#include "backend/step/schedule.h"

namespace partita::backend {

// Gathers collectives into buckets that run beside the computation. Gathers of weights start a
// bucket ahead of their use; collectives whose results can wait, such as gradients', finish later.
void overlapCollectives(Statements& statements);

}  // namespace partita::backend

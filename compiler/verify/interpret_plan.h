#pragma once

#include "compiler/driver/job.h"
#include "ir/interpreter/interpreter.h"

namespace partita {

// Plans the job, and runs one step of it in the reference interpreter. A training step must have no
// optimizer. It takes every row as real, and drops out.
ir::NamedTensors interpretPlan(const Job& job, ir::NamedTensors inputs);

}  // namespace partita

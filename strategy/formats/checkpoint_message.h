#pragma once

// Between a plan and the message that a checkpoint holds.

#include "strategy/checkpoint.pb.h"
#include "strategy/plan/plan.h"

namespace partita {

checkpoint::Plan toMessage(const Plan& plan);

// Refuses a message that is no plan, saying why but not where it came from.
Plan fromMessage(const checkpoint::Plan& message);

// The last part of fromMessage: the pipeline, and where the ops and tensors of `plan` lie in it.
void readPipeline(const checkpoint::Plan& message, Plan& plan);

}  // namespace partita

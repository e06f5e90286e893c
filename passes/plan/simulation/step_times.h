#pragma once

#include "backend/backend.h"
#include "strategy/plan/plan.h"

namespace partita::passes {

// Replaces the search's times and its list of collectives with those of the plan's finished step.
void takeStepTimes(const backend::Summary& step, Plan& plan);

}  // namespace partita::passes

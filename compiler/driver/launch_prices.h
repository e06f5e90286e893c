#pragma once

#include "backend/backend.h"
#include "base/program/launch_list.h"
#include "strategy/cost/cost_model.h"

namespace partita {

// Gives each of a step's statements its roofline and the cost model's time.
LaunchList priceLaunches(const backend::Summary& step, const CostModel& model);

}  // namespace partita

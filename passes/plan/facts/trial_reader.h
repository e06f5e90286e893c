#pragma once

#include "backend/backend.h"
#include "passes/plan/facts/trial_step.h"

namespace partita::passes {

// Shares out the launches of a step for one device among the ops of the graph that it was built
// from. The forms are left open.
std::vector<TrialOp> readTrial(const GraphFacts& graph,
                               const std::vector<backend::Launch>& launches);

}  // namespace partita::passes

#pragma once

// The planner estimates a training step from its forward pass. These put the memory and the
// collectives of the real step into its plan.

#include "compiler/job.h"

namespace partita {

// Leaves the graph as it is.
void measure(PlannedGraph& planned, const Job& job);

// Plans within a limit on the estimate, or within the cluster's memory if there is none.
using PlanWithin = std::function<PlannedGraph(std::optional<int64_t>)>;

// A measured plan that fits the job's memory limit.
PlannedGraph planToFit(const PlanWithin& planWithin, const Job& job);

}  // namespace partita

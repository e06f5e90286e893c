#pragma once

// The planner estimates a training step from its forward pass. These put the memory and the
// collectives of the real step into its plan.

#include <functional>

#include "compiler/driver/job.h"
#include "passes/plan/plan_graph.h"

namespace partita {

using PlanMaker = std::function<PlannedGraph(const passes::PlanRequest&)>;

// Has `makePlan` count NCCL's buffers and cuDNN's workspace. The other two are called within it.
PlannedGraph planBesideLibraries(const passes::PlanRequest& request, const PlanMaker& makePlan);

// Leaves the graph as it is.
void measure(PlannedGraph& planned, const Job& job);

// A measured plan of the graph, which fits the request's memory limit.
PlannedGraph planToFit(mlir::ModuleOp graph, const passes::PlanRequest& request, const Job& job);

}  // namespace partita

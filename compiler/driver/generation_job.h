#pragma once

#include "compiler/driver/job.h"
#include "passes/plan/plan_graph.h"

namespace partita {

// Plans a normalised generation graph for a step that decodes, and sizes its cache. The graph that
// it returns is the step at its limits, and the plan's memory is that step's.
PlannedGraph planGeneration(mlir::ModuleOp graph, passes::PlanRequest request, const Job& job);

}  // namespace partita

#pragma once

#include "compiler/driver/job.h"
#include "passes/plan/plan_graph.h"

namespace partita {

// The job that the options and a loaded strategy's job add up to, if it is to generate. The
// context and the cache may still be open: the model and the memory decide those.
std::optional<GenerationJob> chooseGenerationJob(const Options& options,
                                                 const std::optional<GenerationJob>& loaded);

// Plans a normalised generation graph for a step that decodes, and sizes its cache. The graph that
// it returns is the step at its limits, and the plan's memory is that step's.
PlannedGraph planGeneration(mlir::ModuleOp graph, passes::PlanRequest request, const Job& job);

}  // namespace partita

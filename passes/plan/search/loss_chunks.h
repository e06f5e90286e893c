#pragma once

// Whether to search the plans that make their logits a few rows at a time.

#include "passes/plan/plan_graph.h"

namespace partita::passes {

// Refuses a count above 1 for a loss that has no logits to cut.
void checkLossChunks(mlir::ModuleOp graph, const PlanRequest& request);

// 1 if that is not worth a search. `whole` is the best plan without chunks, or the leanest if none
// fits.
int64_t lossChunksToTry(mlir::ModuleOp graph, const PlanRequest& request, const Plan& whole);

}  // namespace partita::passes

#pragma once

#include "passes/plan/pricing/charges.h"

namespace partita::passes {

// What FP8 products change in a step's charges: codes travel and wait in place of values, and
// weights are rounded once a step. Call it before the charges are spread over stages.
void chargeFp8Codes(const GraphFacts& graph, StepCharges& step);

}  // namespace partita::passes

#pragma once

#include "passes/normalize/stacks.h"

namespace partita::passes::normalize {

// Appends to each block the ops that work out state from its values, as a batch norm's running
// mean. Otherwise they would read it from outside, and it could be neither folded nor recomputed.
void adoptStateUpdates(mlir::ModuleOp graph, std::vector<Stack>& stacks);

}  // namespace partita::passes::normalize

#pragma once

#include "ir/dialect/dialect.h"

namespace partita::passes::normalize {

using Block = std::vector<mlir::Operation*>;
// Blocks, each of which reads the one before. Twins have the same place in theirs. There are two or
// more, but for a layer that is unlike its neighbours in a model with experts.
using Stack = std::vector<Block>;

// No op is in two of them. The first is the one that covers most of the graph's longest path.
std::vector<Stack> findStacks(mlir::ModuleOp graph);

}  // namespace partita::passes::normalize

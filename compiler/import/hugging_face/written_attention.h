#pragma once

#include "ir/dialect/dialect.h"

namespace partita::hugging_face {

// In a family's graph as it was imported, replaces plain attention that has dropout by products, a
// softmax and a dropout. Saved plans and pins know those ops by their names and their order.
void writeOutAttention(mlir::ModuleOp graph);

}  // namespace partita::hugging_face

#pragma once

#include "ir/dialect/dialect.h"

namespace partita::passes {

// Sorts a planned graph's ops into forward pieces (see ir/dialect/pieces.h) by their chunks. An op
// without a chunk is computed by each chunk that reads it or, if none does, by the first that can.
// A value that a later chunk reads is handed on from neighbour to neighbour. Does nothing to one
// stage.
void cutIntoChunks(mlir::ModuleOp graph);

}  // namespace partita::passes

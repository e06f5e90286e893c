#pragma once

// Runs a head and its loss on a few rows at a time, so that the logits never exist all at once.

#include "base/program/training.h"
#include "ir/dialect/dialect.h"

namespace partita::passes::train {

class LossChunks {
 public:
  // Cuts the logits of a planned forward pass, which has no pieces yet, as the job says.
  LossChunks(mlir::ModuleOp graph, const TrainingJob& job);

  // Once the backward pass is built. A built-in loss's gradient needs only its own row, so each
  // chunk's goes right after that chunk. Under any other loss, the chunks are made again instead.
  void moveGradientsUp();

 private:
  mlir::ModuleOp graph_;
  mlir::Operation* end_ = nullptr;  // The op after the chunks, if their gradients go before it.
};

}  // namespace partita::passes::train

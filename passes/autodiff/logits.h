#pragma once

// Finds the logits of a loss, so that a step can make them for a few rows at a time.

#include "base/program/training.h"
#include "ir/dialect/dialect.h"

namespace partita::passes {

// A head's product and all that follows until each row is a few numbers. No op in it mixes rows,
// and nothing outside it reads a tensor that has both the rows and the classes.
struct Logits {
  struct Member {
    mlir::Operation* op = nullptr;
    int row = 0;        // The factor that is cut, in `alignedFactorsOf(op)`.
    int64_t start = 0;  // Where the loss's first row lies in its operands. A slice skips some.
    bool hasClasses = false;  // Its result is as large as the logits.
  };

  std::vector<Member> members;  // Each after its operands.
  int64_t rows = 0;             // Along the factor that is cut.
  int64_t elements = 0;
};

// The op's factors, but a slice's result has the factor of the dimension that it is taken from.
ir::FactorMap alignedFactorsOf(mlir::Operation* op);

// The largest, and under a model's own loss also those that are nearly as large. Each is to be cut
// along a dimension that gives a rank rows for all the chunks, and is not split, if it has one.
std::vector<Logits> findLogits(mlir::ModuleOp graph, int64_t chunks);

// None unless the job cuts its loss.
std::vector<Logits> chunkedLogitsOf(mlir::ModuleOp graph, const TrainingJob& job);

// Has the backward pass make the op's result again, whatever else it saves.
void markRemade(mlir::Operation* op);
bool isRemade(mlir::Operation* op);

}  // namespace partita::passes

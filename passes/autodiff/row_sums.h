#pragma once

// Whether a model's own loss and its state allow microbatches. They do if the batch's rows meet
// only in sums, and the gradient needs no sum before all its terms are known.

#include "ir/dialect/dialect.h"

namespace partita::passes::train {

enum class RowRole {
  None,
  Rows,  // It works on each row apart.
  // It reduces what is cheap to compute from the inputs, such as a mask. So any microbatch can
  // work it out for the whole batch.
  EarlySum,
  LateSum,  // Each microbatch gives a part of it.
};

// Where an input has the batch's rows.
struct RowPlace {
  size_t dim = 0;          // Of its value.
  size_t declaredDim = 0;  // Of the shape that users see.
};

struct RowSums {
  int64_t rows = 1;
  std::string obstacle;  // Why the batch cannot be cut. If there is one, the rest is incomplete.
  llvm::DenseMap<mlir::Operation*, RowRole> roles;
  llvm::DenseMap<mlir::Operation*, RowPlace> places;  // Of the inputs that have rows.
  // The last scalar that is linear in the late sums. All gradients pass through it, so the rest of
  // the loss only scales them. Null unless the loss is the model's own.
  mlir::Value pivot;
};

// Nothing for a graph that may have no sums: one for inference, or a built-in loss without state.
std::optional<RowSums> findRowSums(mlir::ModuleOp graph);

// With an own loss, takes the first input's second dimension for the batch if its first is a
// sequence.
void chooseBatchDimension(mlir::ModuleOp graph);

// A microbatch of one row no longer shows any of this, so the graph is marked before it shrinks.
void markRowSums(mlir::ModuleOp graph, const RowSums& sums);
bool hasRowMarks(mlir::ModuleOp graph);
RowRole rowRoleOf(mlir::Operation* op);
bool isPivot(mlir::Operation* op);
// Nothing for an input that every microbatch reads whole.
std::optional<RowPlace> rowPlaceOf(ir::InputOp input);
void markAsUncut(ir::InputOp input);

}  // namespace partita::passes::train

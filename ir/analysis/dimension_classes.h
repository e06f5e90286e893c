#pragma once

#include "ir/dialect/dialect.h"

namespace partita::ir {

// Two dimensions are in one class if a chain of ops gives them the same factor: the batch of every
// layer, say, or one layer's heads. Classes are numbered from 0 in the order that the graph meets
// them.
class DimensionClasses {
 public:
  explicit DimensionClasses(mlir::ModuleOp graph);

  int count() const { return static_cast<int>(sizes_.size()); }
  int64_t sizeOf(int dimensionClass) const { return sizes_[dimensionClass]; }
  // One class a dimension.
  const std::vector<int>& ofValue(mlir::Value value) const { return classes_.at(value); }
  // One class a factor.
  std::vector<int> ofFactors(mlir::Operation* op) const;

  // The classes that make up the first declared dimension of an input or an output op, outermost
  // first. Empty if it has size 1; nothing if it is absent, or ends inside a dimension.
  std::optional<std::vector<int>> ofFirstDimension(mlir::Operation* op) const;
  // Those of the first input that has a first dimension.
  const std::vector<int>& batch() const { return batch_; }

 private:
  llvm::DenseMap<mlir::Value, std::vector<int>> classes_;
  Shape sizes_;
  std::vector<int> batch_;
};

// The size of the first dimension, if every input and output starts with it and no op lets its rows
// affect each other or depend on their position; otherwise 0.
int64_t independentBatchRows(mlir::ModuleOp graph);
// Whether the op lets that be so.
bool keepsRowsApart(mlir::Operation* op, const DimensionClasses& classes);
// The first op that does not, if any.
mlir::Operation* findRowMixer(mlir::ModuleOp graph);

}  // namespace partita::ir

#pragma once

// Makes the graph of one microbatch give the loss and the state of the whole batch. See row_sums.h.

#include "passes/autodiff/steps.h"

namespace partita::passes::train {

// A model's own loss, as the step needs it. The scalars are to be added up over the microbatches.
struct OwnLoss {
  mlir::Value value;
  mlir::Value root;   // The backward pass starts here.
  mlir::Value slope;  // The loss's gradients are the root's times this. Null for 1.
  // How many terms the root adds up without taking their mean, which f16 gradients must allow for.
  double terms = 1;
};

class WholeBatch {
 public:
  // Early sums become those of the whole batch. Late ones are multiplied by the number of
  // microbatches, so that the mean of what is linear in them is the whole batch's.
  WholeBatch(mlir::ModuleOp graph, int64_t microbatches);

  OwnLoss ownLoss(mlir::Value loss);
  // For a value without rows: the whole batch's in the last microbatch, and 0 in the others.
  mlir::Value once(mlir::Value value);
  // After startMicrobatches, with its result.
  void bind(mlir::Value microbatch);

 private:
  mlir::Value widened(mlir::Value value);
  mlir::Value widenedOp(mlir::Operation* op);
  void scale(mlir::Operation* sum);
  mlir::Value soFar(mlir::Value value);
  mlir::Value inLastMicrobatch(mlir::Value value);
  mlir::Value slopeOf(mlir::Value loss, mlir::Value pivot);

  mlir::ModuleOp graph_;
  int64_t microbatches_;
  mlir::Value microbatch_;  // Stands in for its number.
  // Each value of all the microbatches, with a dimension for them. An input's is a stand-in.
  llvm::DenseMap<mlir::Value, mlir::Value> widened_;
  std::vector<std::pair<ir::InputOp, ir::InputOp>> standIns_;  // With the input that each is for.
  llvm::DenseMap<mlir::Value, mlir::Value> lateSums_;          // By their scaled values.
  llvm::DenseSet<mlir::Value> ofLateSums_;
  llvm::DenseMap<mlir::Value, mlir::Value> soFar_;
};

}  // namespace partita::passes::train

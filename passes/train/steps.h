#pragma once

// The parts of buildTrainingStep. All of them append to the graph.

#include "base/training.h"
#include "ir/builder.h"
#include "ir/real.h"

namespace partita::passes::train {

// Builds the ops of a training step that belong to no forward op.
class StepBuilder : public ir::Builder {
 public:
  StepBuilder(mlir::ModuleOp graph, const std::string& scope);

  // Later ops are split like this, and their factors are the tensor's dimensions.
  ir::Term over(mlir::Value value, const Layout& layout);
  // These two are found if they exist, and are otherwise put at the start of the graph.
  ir::Term scalarInput(const std::string& name, DType type = DType::F32);
  ir::Term counter(const std::string& name);
  ir::Real hyperparameter(const std::string& name) { return {*this, scalarInput(name)}; }

  // Of the first part's type. Without `held`, the sum may be read while it is still partial.
  mlir::Value addParts(llvm::ArrayRef<mlir::Value> parts, const std::optional<Layout>& held);
  // In f32 or i64.
  mlir::Value accumulate(mlir::Value part);
  void assign(const std::vector<std::pair<mlir::Value, mlir::Value>>& changes);
  void endMicrobatches();

 private:
  template <class Op, class Make>
  ir::Term scalarSource(const std::string& name, const Make& make);

  mlir::ModuleOp graph_;
};

// The gradient of a parameter or an input: the sum of `parts`, each of which lies as it was made.
struct Gradient {
  mlir::Operation* source = nullptr;
  std::vector<mlir::Value> parts;
  Layout layout;  // That the sum is wanted in.
};

// Appends the backward pass from `losses`, whose every element's gradient is the scalar `seed`.
// With several microbatches the parts are accumulated, and must be summed after the loop.
std::vector<Gradient> differentiate(mlir::ModuleOp graph, mlir::Value losses, mlir::Value seed,
                                    const TrainingJob& job);
// Brings the parts to the gradient's layout, and adds them.
mlir::Value sumOf(StepBuilder& builder, const std::vector<mlir::Value>& parts,
                  const Layout& layout);

// What the loss is multiplied by, so that f16 gradients do not vanish.
ir::Real lossScale(StepBuilder& builder, Optimizer optimizer);

// The true gradients are `factor` times the given ones, each of which is one part by now. Outputs
// their norm, and either them or nothing but the assignments.
void buildUpdate(mlir::ModuleOp graph, const std::vector<Gradient>& gradients, mlir::Value factor,
                 Optimizer optimizer, bool scalesLoss);

// For each dropout stream, its op's factors with those of the batch first.
struct DropoutOrder {
  ir::Factors factors;
  bool hasRows = false;
};
using DropoutOrders = std::map<int64_t, DropoutOrder>;

DropoutOrders findDropoutOrders(mlir::ModuleOp graph);
// `microbatch` is null if there is one.
void lowerDropout(mlir::ModuleOp graph, const DropoutOrders& orders, mlir::Value microbatch);

// Makes the inputs hold the whole step's rows, and returns the index that picks a microbatch's.
mlir::Value startMicrobatches(mlir::ModuleOp graph, int64_t count);

}  // namespace partita::passes::train

#pragma once

// How evenly routers spread tokens over their experts: the load that a step reports, and
// transformers' load-balancing loss. Both are added to a planned graph, so the search sees neither
// the sums over the batch nor the links between layers. Padding counts in neither.

#include "ir/dialect/routers.h"
#include "passes/autodiff/steps.h"

namespace partita::passes::train {

// Gives the routers `weight`, if there is one, and refuses a loss that they cannot have.
void weighRouters(mlir::ModuleOp graph, std::optional<double> weight);
// If not 0, the step's loss depends on how many microbatches it has.
double routerLossWeightOf(mlir::ModuleOp graph);

// The calls come in this order, and do nothing for a graph without routers.
class Balance {
 public:
  // Counts each expert's tokens, beside its router. The graph is not yet cut into chunks.
  Balance(mlir::ModuleOp graph, const ProgramTraining& facts, bool loops);

  // What a microbatch adds to the sum of the step's losses, or null. `count` is its labels.
  mlir::Value buildLoss(mlir::Value count);
  // Once the inputs hold the whole step's rows.
  void weighMicrobatches();
  // These two stand apart, so that the sums over ranks run beside the update.
  void sumCounts(Finishes& finishes);
  void outputLoad(Finishes& finishes);

 private:
  // Each has an entry for every expert, and may be partial.
  struct Layer {
    std::optional<int64_t> chunk;
    mlir::Value counts, probabilities;
    mlir::Value stepCounts;
    int64_t stage = 0;
  };

  Layer countTokens(const ir::Router& router, const std::vector<ir::Term>& marks, bool loops);
  // Over all layers and ranks.
  mlir::Value pool(mlir::Value Layer::* member);
  ir::Real labelsOfMicrobatch(StepBuilder& builder, mlir::Value count);

  mlir::ModuleOp graph_;
  ProgramTraining facts_;
  double weight_;
  std::vector<Layer> layers_;
  mlir::Value labelsInRow_;  // Stands for the step's labels over its real rows, until it is known.
};

}  // namespace partita::passes::train

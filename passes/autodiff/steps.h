#pragma once

// The parts of buildTrainingStep. All of them append to the graph.

#include "base/program/training.h"
#include "ir/builder/builder.h"
#include "ir/builder/real.h"
#include "passes/pipeline/handover.h"

namespace partita::passes::train {

class WholeBatch;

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

  // The scalar in every element of a tensor of the shape of `like`.
  mlir::Value filled(mlir::Value scalar, mlir::Value like, const Layout& layout);
  // Of the first part's type. Without `held`, the sum may be read while it is still partial.
  mlir::Value addParts(llvm::ArrayRef<mlir::Value> parts, const std::optional<Layout>& held);
  // In f32 or i64.
  mlir::Value accumulate(mlir::Value part);
  void assign(const std::vector<std::pair<mlir::Value, mlir::Value>>& changes);
  void endMicrobatches();
  // Calls `build`, and returns what that appended to the graph.
  std::vector<mlir::Operation*> opsMadeBy(llvm::function_ref<void()> build);

 private:
  template <class Op, class Make>
  ir::Term scalarSource(const std::string& name, const Make& make);

  mlir::ModuleOp graph_;
};

// The gradient of a parameter or an input: the sum of `parts`, each of which lies as it was made.
struct Gradient {
  mlir::Operation* source = nullptr;
  std::vector<mlir::Value> parts;
  Layout layout;        // That the sum is wanted in.
  bool isCopy = false;  // An earlier stage has it too, and counts it in the norm.
};

// Whether sums are accumulated, microbatch by microbatch.
bool loops(mlir::ModuleOp graph, const TrainingJob& job);

// Appends the backward pass from all `losses`, whose every element's gradient is the scalar `seed`.
// In a loop the parts are accumulated, and must be summed after it. A source has a gradient for
// each chunk that adds to it.
std::vector<Gradient> differentiate(mlir::ModuleOp graph, mlir::ValueRange losses, mlir::Value seed,
                                    const TrainingJob& job);
// Brings the parts to the gradient's layout, and adds them.
mlir::Value sumOf(StepBuilder& builder, const std::vector<mlir::Value>& parts,
                  const Layout& layout);

// What the loss is multiplied by, so that f16 gradients do not vanish.
ir::Real lossScale(StepBuilder& builder, Optimizer optimizer);

// Each may still be partial. `correct` is null unless the labels are classes, and `count` is null
// for a model's own loss.
struct LossSums {
  mlir::Value loss, count, correct;
  mlir::Value routerLoss;  // Null, or a further part of `loss`.
  mlir::Value slope;       // See OwnLoss.
  std::map<std::string, mlir::Value>
      ofTerms;  // By their outputs' names; see base/program/labels.h.

  std::vector<mlir::Value*> all();
};

// Null if the graph has none.
ir::InputOp findInput(mlir::ModuleOp graph, const std::string& name);
ir::InputOp firstLabelsOf(mlir::ModuleOp graph);
// These two count what the inputs hold when they are called: a microbatch, or the whole step. The
// labels must be classes.
mlir::Value countRealRows(StepBuilder& builder, mlir::ModuleOp graph);
mlir::Value countStepLabels(StepBuilder& builder, mlir::ModuleOp graph,
                            const ProgramTraining& facts);

// Also sets the classes of `facts`.
LossSums sumLosses(mlir::ModuleOp graph, mlir::Value losses, ProgramTraining& facts);
// Replaces the inputs that weigh a loss's terms, once the labels hold the whole step's rows.
void weighLossTerms(mlir::ModuleOp graph, int64_t classes);

// Gives every stage the total of one of the last stage's sums, and of any `more`.
ByStage share(mlir::ModuleOp graph, Finishes& finishes, mlir::Value sum,
              mlir::Value more = nullptr);
// Outputs the mean loss on every stage, and returns what it is over.
ByStage outputMeans(mlir::ModuleOp graph, Finishes& finishes, const LossSums& sums);
// Sums the gradients, and updates every stage or outputs them. The true gradients are what
// `factors` builds times the given ones.
void finishStep(mlir::ModuleOp graph, Finishes& finishes, const std::vector<Gradient>& gradients,
                const std::function<ByStage()>& factors, const ProgramTraining& facts);

// These two take one stage's gradients, each of which is one part by now. The second takes all
// stages' `squares`, and outputs the norm and makes any optimizer's assignments.
mlir::Value sumSquares(mlir::ModuleOp graph, const std::vector<Gradient>& gradients);
void buildUpdate(mlir::ModuleOp graph, const std::vector<Gradient>& gradients, mlir::Value squares,
                 mlir::Value factor, const ProgramTraining& facts);

// Removes the outputs that are statistics' next values. Each is returned as that statistic's
// "gradient", since it reaches the stages that hold the statistic in the same way.
std::vector<Gradient> takeStatistics(mlir::ModuleOp graph, const TrainingJob& job,
                                     WholeBatch& batch);
bool isStatistic(const Gradient& gradient);
// For a step without an optimizer, which changes nothing.
void outputStatistics(mlir::ModuleOp graph, const std::vector<Gradient>& statistics);
// As parameters do, they stay as they are unless the gradients' `squares` and `factor` are finite.
void updateStatistics(mlir::ModuleOp graph, const std::vector<Gradient>& statistics,
                      mlir::Value squares, mlir::Value factor);

// For each dropout stream, the factors that its op draws along, with those of the batch first.
// Attention draws a seed for each row.
struct DropoutOrder {
  ir::Factors factors;
  bool hasRows = false;
};
using DropoutOrders = std::map<int64_t, DropoutOrder>;

DropoutOrders findDropoutOrders(mlir::ModuleOp graph);
// `microbatch` is null if there is one.
void lowerDropout(mlir::ModuleOp graph, const DropoutOrders& orders, mlir::Value microbatch,
                  std::vector<Gradient>& gradients);

// Gives the input a dimension for the microbatches, just before its rows.
void holdAllMicrobatches(ir::InputOp input, int64_t count);
// Makes the inputs hold the whole step's rows, and returns the index that picks a microbatch's.
mlir::Value startMicrobatches(mlir::ModuleOp graph, int64_t count);

}  // namespace partita::passes::train

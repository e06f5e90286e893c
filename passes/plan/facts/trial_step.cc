#include "passes/plan/facts/trial_step.h"

#include "mlir/IR/IRMapping.h"

#include "ir/builder/unused_ops.h"
#include "passes/plan/facts/trial_reader.h"
#include "passes/plan/simulation/finished_step.h"

namespace partita::passes {

double Scaled::at(const Shape& sizes, double rowShare) const {
  double elements = 0;
  for (const ir::Factors& factors : tensors) {
    double count = 1;
    for (int factor : factors) count *= static_cast<double>(sizes[factor]);
    elements += count;
  }
  return perElement * elements * (isRouted ? rowShare : 1);
}

TrialSteps::TrialSteps(mlir::ModuleOp graph, const GraphFacts& model, const Folding& folding,
                       std::optional<TrainingJob> job)
    : graph_(graph), folded_(folding.graph), job_(std::move(job)) {
  for (auto [op, image] : llvm::zip(model.ops, folding.opImages)) images_[op.op] = image;
  if (!job_) return;
  // The update is priced apart, so the trial takes the one that is quickest to build.
  if (job_->optimizer != Optimizer::None || job_->microbatches > 1)
    job_->optimizer = Optimizer::Sgd;
  job_->microbatches = 1;
}

std::vector<const TrialOp*> TrialSteps::opsOf(const GraphFacts& view, Recompute recompute,
                                              bool isForGpus) {
  auto known = steps_.find({recompute, isForGpus});
  if (known == steps_.end())
    known = steps_.try_emplace({recompute, isForGpus}, build(recompute, isForGpus)).first;
  std::vector<const TrialOp*> ops;
  ops.reserve(view.ops.size());
  for (const OpFacts& op : view.ops) ops.push_back(&known->second[images_.at(op.op)]);
  return ops;
}

// Without any earlier plan that the model may carry.
mlir::OwningOpRef<mlir::ModuleOp> TrialSteps::foldedGraph() const {
  mlir::IRMapping copies;
  mlir::OwningOpRef<mlir::ModuleOp> copy = llvm::cast<mlir::ModuleOp>(graph_->clone(copies));
  for (const OpFacts& op : folded_.ops) {
    for (auto [position, operand] : llvm::enumerate(op.operands)) {
      if (operand == kMadeInPlace) continue;
      const mlir::Value value = folded_.values[operand].op->getResult(0);
      copies.lookup(op.op)->setOperand(position, copies.lookup(value));
    }
  }
  // The state of a block that is folded away would keep that block in the graph.
  llvm::DenseSet<mlir::Operation*> kept;
  for (const ValueFacts& value : folded_.values) kept.insert(value.op);
  for (ir::OutputOp output : ir::bodyOf(graph_).getOps<ir::OutputOp>()) {
    mlir::Operation* source = output.getValue().getDefiningOp();
    if (images_.contains(source) && !kept.contains(source))
      copies.lookup(output.getOperation())->erase();
  }
  ir::eraseUnusedOps(*copy);
  copy->walk([](mlir::Operation* op) {
    for (const llvm::StringRef name : {ir::kStrategyAttr, ir::kHeldAttr, ir::kOptimizerAttr,
                                       ir::kChunkAttr, ir::kMeshAttr, ir::kPipelineAttr})
      op->removeAttr(name);
  });
  return copy;
}

std::vector<TrialOp> TrialSteps::build(Recompute recompute, bool isForGpus) {
  if (job_) job_->recompute = recompute;
  const backend::Summary step = summarizeStep(
      *foldedGraph(), job_, {.target = isForGpus ? backend::Target::Cuda : backend::Target::Cpu});
  std::vector<TrialOp> ops = readTrial(folded_, step.stages.front().launches);
  for (auto [op, facts] : llvm::zip(ops, folded_.ops))
    op.form =
        forms_.try_emplace({facts.type, op.forward, op.backward}, forms_.size()).first->second;
  return ops;
}

}  // namespace partita::passes

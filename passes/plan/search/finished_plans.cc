#include "passes/plan/search/finished_plans.h"

#include "ir/dialect/annotations.h"
#include "passes/autodiff/train.h"

namespace partita::passes {
namespace {

auto choicesOf(const Plan& plan) {
  return std::tie(plan.mesh, plan.pipeline, plan.training, plan.ops, plan.inputs, plan.parameters,
                  plan.outputs);
}

}  // namespace

void annotate(mlir::ModuleOp graph, const Plan& plan) {
  shrinkToMicrobatch(graph, plan.pipeline.microbatches);
  ir::setMesh(graph, plan.mesh);
  if (plan.pipeline != Pipeline()) ir::setPipeline(graph, plan.pipeline);
  mlir::Block& body = ir::bodyOf(graph);
  for (auto [op, planned] : llvm::zip(body.getOps<ir::FactorOp>(), plan.ops)) {
    ir::setStrategy(op, planned.axes);
    ir::setHeldLayout(op, planned.held);
    if (planned.chunk) ir::setChunk(op, *planned.chunk);
  }
  const auto hold = [](const auto& ops, const std::vector<PlannedTensor>& tensors) {
    for (auto [op, tensor] : llvm::zip(ops, tensors)) ir::setHeldLayout(op, tensor.layout);
  };
  hold(body.getOps<ir::InputOp>(), plan.inputs);
  hold(body.getOps<ir::ParameterOp>(), plan.parameters);
  hold(body.getOps<ir::OutputOp>(), plan.outputs);
  for (auto [op, tensor] : llvm::zip(body.getOps<ir::ParameterOp>(), plan.parameters)) {
    if (tensor.isTrained) ir::setOptimizerLayout(op, tensor.optimizerLayout);
  }
}

Plan FinishedPlans::of(const Plan& plan) {
  if (!finish_) return plan;
  if (asked_ && choicesOf(*asked_) == choicesOf(plan)) {
    finished_.notes = plan.notes;
    return finished_;
  }
  const Clock::time_point start = Clock::now();
  const mlir::OwningOpRef<mlir::ModuleOp> copy = graph_.clone();
  annotate(*copy, plan);
  asked_ = finished_ = plan;
  finish_(*copy, finished_);
  spent_ += Clock::now() - start;
  return finished_;
}

}  // namespace partita::passes

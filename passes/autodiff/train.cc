#include "passes/autodiff/train.h"

#include "base/support/error.h"
#include "ir/analysis/dimension_classes.h"
#include "ir/builder/unused_ops.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/fp8.h"
#include "ir/dialect/own_loss.h"
#include "ir/dialect/types.h"
#include "ir/dialect/weight_notes.h"
#include "ir/ops/attention_factors.h"
#include "passes/autodiff/activity.h"
#include "passes/autodiff/balance.h"
#include "passes/autodiff/loss_chunks.h"
#include "passes/autodiff/steps.h"
#include "passes/autodiff/whole_batch.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/pipeline/cut.h"

namespace partita::passes {

#define GEN_PASS_DEF_TRAIN
#include "passes/passes.h.inc"

namespace train {
namespace {

using ir::Real;
using ir::Term;

// The fused kernels give no gradient to a mask.
void decomposeUnfitAttention(mlir::ModuleOp graph, bool ofInputs) {
  const llvm::DenseSet<mlir::Value> active = findActiveValues(graph, ofInputs);
  llvm::DenseSet<mlir::Operation*> unfit;
  for (ir::AttentionOp op : ir::bodyOf(graph).getOps<ir::AttentionOp>()) {
    const bool trainsMask = op.getMask() && active.contains(op.getMask());
    if (trainsMask || !ir::suitsAttentionKernels(op)) unfit.insert(op);
  }
  applyTo<ir::AttentionOp>(graph, [&](ir::AttentionOp op, mlir::PatternRewriter& rewriter) {
    return unfit.contains(op) ? decompose(op, rewriter) : mlir::failure();
  });
}

bool usesF16(mlir::ModuleOp graph) {
  return llvm::any_of(ir::bodyOf(graph), [](mlir::Operation& op) {
    return op.getNumResults() > 0 && ir::dtypeOf(op.getResult(0)) == DType::F16;
  });
}

// A parameter that the loss does not depend on is left alone, decay and all, as in PyTorch.
void freezeUnreached(mlir::ModuleOp graph, const std::vector<Gradient>& gradients) {
  llvm::DenseSet<mlir::Operation*> reached;
  for (const Gradient& gradient : gradients) reached.insert(gradient.source);
  if (reached.empty()) refuse("--train: the loss depends on no parameter that is not frozen");
  for (ir::ParameterOp op : ir::bodyOf(graph).getOps<ir::ParameterOp>()) {
    if (op.getRole() == WeightRole::Parameter && !reached.contains(op)) {
      op.setRole(WeightRole::Frozen);
    }
  }
}

// The loss is summed in the last chunk, where the backward pass starts. Returns the losses there.
mlir::Value cutWithLossLast(mlir::ModuleOp graph, ir::OutputOp losses, LossSums& sums) {
  const int64_t last = ir::pipelineOf(graph).chunks() - 1;
  ir::setChunk(losses, last);
  for (mlir::Value* sum : sums.all()) {
    if (last > 0) ir::setChunk(sum->getDefiningOp(), last);
  }
  cutIntoChunks(graph);
  const mlir::Value value = losses.getValue();
  losses.erase();
  return value;
}

ProgramTraining build(mlir::ModuleOp graph, const TrainingJob& job) {
  auto outputs = ir::bodyOf(graph).getOps<ir::OutputOp>();
  const auto isLoss = [](ir::OutputOp op) { return op.getLabel() == kLossesOutput; };
  if (llvm::count_if(outputs, isLoss) != 1 ||
      llvm::count_if(outputs, std::not_fn(ir::isNextValue)) != 1) {
    refuse("the graph has no loss to train with");
  }
  const bool isOwn = job.loss == Loss::Output;
  if (isOwn != ir::hasOwnLoss(graph)) refuse("the graph's loss is not ", nameOf(job.loss));
  ir::OutputOp output = *llvm::find_if(outputs, isLoss);
  if (Pipeline pipeline = ir::pipelineOf(graph); pipeline.stages > 1) {
    pipeline.microbatches = job.microbatches;
    ir::setPipeline(graph, pipeline);
  }
  ProgramTraining facts{.loss = job.loss,
                        .optimizer = job.optimizer,
                        .microbatches = job.microbatches,
                        .mayPad = !isOwn && ir::independentBatchRows(graph) != 0,
                        .scalesLoss = usesF16(graph)};
  if (graph->hasAttr(ir::kFp8Attr) && job.recompute.value_or(Recompute::None) != Recompute::None)
    graph->setAttr(ir::kRemakesCodesAttr, mlir::UnitAttr::get(graph.getContext()));
  decomposeUnfitAttention(graph, job.optimizer == Optimizer::None);
  const DropoutOrders dropoutOrders = findDropoutOrders(graph);
  WholeBatch batch(graph, job.microbatches);
  const std::vector<Gradient> statistics = takeStatistics(graph, job, batch);
  // The backward pass takes the mean over all elements, real or not; the update corrects that.
  auto elements =
      static_cast<double>(elementCount(ir::shapeOf(output.getValue())) * job.microbatches);
  LossSums sums;
  if (isOwn) {
    const OwnLoss own = batch.ownLoss(output.getValue());
    output.getValueMutable().assign(own.root);
    output->moveBefore(ir::bodyOf(graph).getTerminator());
    sums = {.loss = own.value, .slope = own.slope};
    elements = own.terms;
  } else {
    sums = sumLosses(graph, output.getValue(), facts);
  }
  StepBuilder builder(graph, "loss");
  const bool isLoop = loops(graph, job);
  Balance balance(graph, facts, isLoop);
  const mlir::Value routerLoss = sums.routerLoss = balance.buildLoss(sums.count);
  for (mlir::Value* sum : sums.all()) {
    if (isLoop) *sum = builder.accumulate(*sum);
  }
  LossChunks lossChunks(graph, job);
  const mlir::Value losses = cutWithLossLast(graph, output, sums);
  Finishes finishes(graph);
  // As early as can be, so that nothing is kept for it.
  ByStage counts = isLoop ? ByStage() : outputMeans(graph, finishes, sums);

  const auto buildSeed = [&] {
    const Real each(builder, builder.real(1 / elements));
    return facts.scalesLoss ? each * lossScale(builder, job.optimizer) : each;
  };
  llvm::SmallVector<mlir::Value> roots = {losses};
  if (routerLoss) roots.push_back(routerLoss);
  std::vector<Gradient> gradients = differentiate(graph, roots, Term(buildSeed()).value, job);
  lossChunks.moveGradientsUp();
  freezeUnreached(graph, gradients);
  llvm::append_range(gradients, statistics);
  if (isLoop) builder.endMicrobatches();
  const mlir::Value microbatch =
      job.microbatches > 1 ? startMicrobatches(graph, job.microbatches) : nullptr;
  batch.bind(microbatch);
  lowerDropout(graph, dropoutOrders, microbatch, gradients);
  if (!isOwn) weighLossTerms(graph, facts.classes);
  balance.weighMicrobatches();
  balance.sumCounts(finishes);

  const auto buildFactors = [&] {
    if (isLoop) counts = outputMeans(graph, finishes, sums);
    const ByStage slopes = sums.slope ? share(graph, finishes, sums.slope) : ByStage();
    ByStage factors;
    for (const auto& [stage, count] : counts) {
      finishes.enter(stage);
      const Real factor = 1 / (Real(builder, {count, {}}) * buildSeed());
      factors[stage] =
          Term(sums.slope ? factor * Real(builder, {slopes.at(stage), {}}) : factor).value;
    }
    return factors;
  };
  finishStep(graph, finishes, gradients, buildFactors, facts);
  balance.outputLoad(finishes);
  ir::eraseUnusedOps(graph);
  return facts;
}

class Train : public impl::TrainBase<Train> {
 public:
  using Base::Base;
  Train(const TrainOptions& options, ProgramTraining& facts) : Base(options), facts_(&facts) {}

  void run(mlir::ModuleOp graph) override {
    const int64_t count = microbatches > 0 ? microbatches : ir::pipelineOf(graph).microbatches;
    const ProgramTraining facts = build(graph, {.loss = loss,
                                                .optimizer = optimizer,
                                                .microbatches = count,
                                                .zero = zero.getValue(),
                                                .recompute = recompute.getValue(),
                                                .lossChunks = lossChunks.getValue()});
    if (facts_ != nullptr) *facts_ = facts;
  }

 private:
  ProgramTraining* facts_ = nullptr;
};

}  // namespace

bool loops(mlir::ModuleOp graph, const TrainingJob& job) {
  return job.microbatches > 1 || ir::pipelineOf(graph).stages > 1;
}

}  // namespace train

ProgramTraining buildTrainingStep(mlir::ModuleOp graph, const TrainingJob& job,
                                  Verifying verifying) {
  const TrainOptions options{job.loss,
                             job.optimizer,
                             job.recompute.value_or(Recompute::None),
                             job.zero.value_or(0),
                             job.microbatches,
                             job.lossChunks.value_or(1)};
  ProgramTraining facts;
  runPasses(graph, {[&] { return std::make_unique<train::Train>(options, facts); }}, verifying);
  return facts;
}

}  // namespace partita::passes

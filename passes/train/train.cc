#include "passes/train/train.h"

#include "base/error.h"
#include "ir/annotations.h"
#include "ir/attention_factors.h"
#include "ir/dimension_classes.h"
#include "ir/types.h"
#include "passes/graph_pass.h"
#include "passes/partition/passes.h"
#include "passes/pipeline/cut.h"
#include "passes/train/activity.h"
#include "passes/train/steps.h"

namespace partita::passes {
namespace train {
namespace {

using ir::Combiner;
using ir::Function;
using ir::Real;
using ir::Term;

// The fused kernels give no gradient to a mask.
void decomposeUnfitAttention(mlir::ModuleOp graph, bool ofInputs) {
  const llvm::DenseSet<mlir::Value> active = findActiveValues(graph, ofInputs);
  std::vector<ir::AttentionOp> unfit;
  for (ir::AttentionOp op : ir::bodyOf(graph).getOps<ir::AttentionOp>()) {
    const bool trainsMask = op.getInputs().size() > 3 && active.contains(op.getInputs()[3]);
    if (trainsMask || !ir::suitsAttentionKernels(op)) unfit.push_back(op);
  }
  for (ir::AttentionOp op : unfit) decompose(op);
}

mlir::Value countOf(StepBuilder& builder, const Term& flags) {
  return builder.reduce(Combiner::Sum, builder.cast(flags, DType::I64), flags.factors).value;
}

void countLabels(StepBuilder& builder, ir::CrossEntropyOp op, LossSums& sums, int64_t& classes) {
  const ir::FactorRule rule = op.factorRule();
  const std::vector<Term> terms = ir::termsOf(op);
  classes = rule.sizeOf(rule.onlyInOperand(0));
  builder.splitAs(ir::strategyOf(op).value_or(ir::Strategy()));
  const Term labels = builder.cast(terms[1], DType::I64);
  sums.count = countOf(builder, builder.apply(Function::LessEqual, {builder.integer(0), labels}));
  const Term best = builder.create<ir::ArgMaxOp>(
      {terms[0]}, {.type = DType::I64, .result = ir::common(rule.result, terms[0].factors)});
  // The loss's gradient may then take the logits' place.
  best.value.getDefiningOp()->moveBefore(op);
  sums.correct = countOf(builder, builder.apply(Function::Equal, {best, labels}));
}

LossSums sumLosses(mlir::ModuleOp graph, mlir::Value losses, ProgramTraining& facts) {
  StepBuilder builder(graph, "loss");
  const Term each = builder.over(losses, restingLayoutOf(losses.getDefiningOp()));
  LossSums sums{.loss = builder.reduce(Combiner::Sum, each, each.factors).value};
  mlir::Block& body = ir::bodyOf(graph);
  const auto entropies = llvm::to_vector(body.getOps<ir::CrossEntropyOp>());
  ir::InputOp isReal;
  for (ir::InputOp input : body.getOps<ir::InputOp>()) {
    if (input.getLabel() == training::kRealRows) isReal = input;
  }
  if (facts.loss == Loss::Mse ? !isReal : entropies.empty())
    refuse("the graph's loss is not ", nameOf(facts.loss));
  if (facts.loss != Loss::Mse) {
    countLabels(builder, entropies.back(), sums, facts.classes);
    return sums;
  }
  const Term flags = builder.over(isReal->getResult(0), restingLayoutOf(isReal));
  const int64_t inRow = elementCount(ir::shapeOf(losses)) / elementCount(ir::shapeOf(flags.value));
  const Term elements =
      builder.apply(Function::Select, {flags, builder.integer(inRow), builder.integer(0)});
  sums.count = countOf(builder, elements);
  return sums;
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
    if (ir::roleOf(op) == WeightRole::Parameter && !reached.contains(op)) {
      ir::setRole(op, WeightRole::Frozen);
    }
  }
}

// The loss is summed in the last chunk, where the backward pass starts. Returns the losses there.
mlir::Value cutWithLossLast(mlir::ModuleOp graph, ir::OutputOp losses, const LossSums& sums) {
  const int64_t last = ir::pipelineOf(graph).chunks() - 1;
  ir::setChunk(losses, last);
  for (const mlir::Value sum : {sums.loss, sums.count, sums.correct}) {
    if (sum && last > 0) ir::setChunk(sum.getDefiningOp(), last);
  }
  cutIntoChunks(graph);
  const mlir::Value value = losses.getValue();
  losses.erase();
  return value;
}

ProgramTraining build(mlir::ModuleOp graph, const TrainingJob& job) {
  auto outputs = ir::bodyOf(graph).getOps<ir::OutputOp>();
  if (!llvm::hasSingleElement(outputs) || (*outputs.begin()).getLabel() != kLossesOutput) {
    refuse("the graph has no loss to train with");
  }
  checkPlan(graph);
  if (Pipeline pipeline = ir::pipelineOf(graph); pipeline.stages > 1) {
    pipeline.microbatches = job.microbatches;
    ir::setPipeline(graph, pipeline);
  }
  ProgramTraining facts{.loss = job.loss,
                        .optimizer = job.optimizer,
                        .microbatches = job.microbatches,
                        .mayPad = ir::independentBatchRows(graph) != 0,
                        .scalesLoss = usesF16(graph)};
  decomposeUnfitAttention(graph, job.optimizer == Optimizer::None);
  const DropoutOrders dropoutOrders = findDropoutOrders(graph);
  ir::OutputOp output = *outputs.begin();
  LossSums sums = sumLosses(graph, output.getValue(), facts);
  StepBuilder builder(graph, "loss");
  const bool isLoop = loops(graph, job);
  for (mlir::Value* sum : {&sums.loss, &sums.count, &sums.correct}) {
    if (isLoop && *sum) *sum = builder.accumulate(*sum);
  }
  const mlir::Value losses = cutWithLossLast(graph, output, sums);
  Finishes finishes(graph);
  // As early as can be, so that nothing is kept for it.
  ByStage counts = isLoop ? ByStage() : outputMeans(graph, finishes, sums);

  // The backward pass takes the mean over all elements, real or not; the update corrects that.
  const auto elements = static_cast<double>(elementCount(ir::shapeOf(losses)) * job.microbatches);
  const auto buildSeed = [&] {
    const Real share(builder, builder.real(1 / elements));
    return facts.scalesLoss ? share * lossScale(builder, job.optimizer) : share;
  };
  const std::vector<Gradient> gradients =
      differentiate(graph, losses, Term(buildSeed()).value, job);
  freezeUnreached(graph, gradients);
  if (isLoop) builder.endMicrobatches();
  lowerDropout(graph, dropoutOrders,
               job.microbatches > 1 ? startMicrobatches(graph, job.microbatches) : nullptr);

  const auto buildFactors = [&] {
    if (isLoop) counts = outputMeans(graph, finishes, sums);
    ByStage factors;
    for (const auto& [stage, count] : counts) {
      finishes.enter(stage);
      factors[stage] = Term(1 / (Real(builder, {count, {}}) * buildSeed())).value;
    }
    return factors;
  };
  finishStep(graph, finishes, gradients, buildFactors, facts);
  eraseUnusedOps(graph);
  return facts;
}

}  // namespace

bool loops(mlir::ModuleOp graph, const TrainingJob& job) {
  return job.microbatches > 1 || ir::pipelineOf(graph).stages > 1;
}

}  // namespace train

ProgramTraining buildTrainingStep(mlir::ModuleOp graph, const TrainingJob& job) {
  ProgramTraining facts;
  runPasses(graph,
            {{"partita-train", "", [&](mlir::ModuleOp op) { facts = train::build(op, job); }}});
  return facts;
}

}  // namespace partita::passes

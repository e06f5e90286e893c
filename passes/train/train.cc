#include "passes/train/train.h"

#include "base/error.h"
#include "ir/annotations.h"
#include "ir/attention_factors.h"
#include "ir/dimension_classes.h"
#include "ir/types.h"
#include "passes/graph_pass.h"
#include "passes/partition/passes.h"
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

// One microbatch's sums, each still partial. `correct` is null for MSE.
struct Sums {
  mlir::Value loss, count, correct;
};

mlir::Value countOf(StepBuilder& builder, const Term& flags) {
  return builder.reduce(Combiner::Sum, builder.cast(flags, DType::I64), flags.factors).value;
}

void countLabels(StepBuilder& builder, ir::CrossEntropyOp op, Sums& sums, int64_t& classes) {
  const ir::FactorRule rule = op.factorRule();
  const std::vector<Term> terms = ir::termsOf(op);
  classes = rule.sizeOf(rule.onlyInOperand(0));
  builder.splitAs(ir::strategyOf(op).value_or(ir::Strategy()));
  const Term labels = builder.cast(terms[1], DType::I64);
  sums.count = countOf(builder, builder.apply(Function::LessEqual, {builder.integer(0), labels}));
  const Term best = builder.create<ir::ArgMaxOp>(
      {terms[0]}, {.type = DType::I64, .result = ir::common(rule.result, terms[0].factors)});
  sums.correct = countOf(builder, builder.apply(Function::Equal, {best, labels}));
}

Sums sumLosses(mlir::ModuleOp graph, mlir::Value losses, ProgramTraining& facts) {
  StepBuilder builder(graph, "loss");
  const Term each = builder.over(losses, restingLayoutOf(losses.getDefiningOp()));
  Sums sums{.loss = builder.reduce(Combiner::Sum, each, each.factors).value};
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

// Outputs the mean loss, and returns what it is over.
Real outputMeans(StepBuilder& builder, const Sums& sums) {
  const auto total = [&](mlir::Value sum) { return Term{sumOf(builder, {sum}, {}), {}}; };
  const Term count = total(sums.count);
  const Real real(builder, builder.apply(Function::Max, {count, builder.integer(1)}));
  builder.output(training::kLoss, Term(Real(builder, total(sums.loss)) / real).value, DType::F32);
  builder.output(training::kCount, count.value, DType::I64);
  if (sums.correct) builder.output(training::kCorrect, total(sums.correct).value, DType::I64);
  return real;
}

ProgramTraining build(mlir::ModuleOp graph, const TrainingJob& job) {
  auto outputs = ir::bodyOf(graph).getOps<ir::OutputOp>();
  if (!llvm::hasSingleElement(outputs) || (*outputs.begin()).getLabel() != kLossesOutput) {
    refuse("the graph has no loss to train with");
  }
  checkPlan(graph);
  ProgramTraining facts{.loss = job.loss,
                        .optimizer = job.optimizer,
                        .microbatches = job.microbatches,
                        .mayPad = ir::independentBatchRows(graph) != 0,
                        .scalesLoss = usesF16(graph)};
  decomposeUnfitAttention(graph, job.optimizer == Optimizer::None);
  const DropoutOrders dropoutOrders = findDropoutOrders(graph);
  const mlir::Value losses = (*outputs.begin()).getValue();
  (*outputs.begin()).erase();

  // The backward pass takes the mean over all elements, real or not; the update corrects that.
  StepBuilder builder(graph, "loss");
  const auto elements = static_cast<double>(elementCount(ir::shapeOf(losses)) * job.microbatches);
  Real seed(builder, builder.real(1 / elements));
  if (facts.scalesLoss) seed = seed * lossScale(builder, job.optimizer);
  Sums sums = sumLosses(graph, losses, facts);
  const bool loops = job.microbatches > 1;
  for (mlir::Value* sum : {&sums.loss, &sums.count, &sums.correct}) {
    if (loops && *sum) *sum = builder.accumulate(*sum);
  }
  // As early as can be, so that nothing is kept for it.
  std::optional<Real> count = loops ? std::nullopt : std::optional(outputMeans(builder, sums));
  std::vector<Gradient> gradients = differentiate(graph, losses, Term(seed).value, job);
  freezeUnreached(graph, gradients);
  if (loops) builder.endMicrobatches();
  lowerDropout(graph, dropoutOrders, loops ? startMicrobatches(graph, job.microbatches) : nullptr);

  for (Gradient& gradient : gradients) {
    builder.setScope(ir::nameOf(gradient.source) + "/gradient");
    gradient.parts = {sumOf(builder, gradient.parts, gradient.layout)};
  }
  builder.setScope("loss");
  if (!count) count = outputMeans(builder, sums);
  const Real factor = 1 / (*count * seed);
  buildUpdate(graph, gradients, Term(factor).value, job.optimizer, facts.scalesLoss);
  eraseUnusedOps(graph);
  return facts;
}

}  // namespace
}  // namespace train

ProgramTraining buildTrainingStep(mlir::ModuleOp graph, const TrainingJob& job) {
  ProgramTraining facts;
  runPasses(graph,
            {{"partita-train", "", [&](mlir::ModuleOp op) { facts = train::build(op, job); }}});
  return facts;
}

}  // namespace partita::passes

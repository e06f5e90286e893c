// What follows the last microbatch: sums over ranks and stages, and every stage's update.

#include "llvm/ADT/MapVector.h"

#include "ir/dialect/annotations.h"
#include "ir/dialect/pieces.h"
#include "ir/dialect/types.h"
#include "passes/autodiff/steps.h"

namespace partita::passes::train {
namespace {

using ir::Real;
using ir::Term;

// By stage: what its chunks add to a gradient. A stage that only reads the source has no parts.
using StageParts = std::map<int64_t, std::vector<mlir::Value>>;

struct SharedGradient {
  mlir::Operation* source = nullptr;
  Layout layout;
  StageParts parts;
  ByStage sums;
};

// In the order that the backward pass completes them.
std::vector<SharedGradient> bySource(mlir::ModuleOp graph, const std::vector<Gradient>& gradients) {
  const Pipeline pipeline = ir::pipelineOf(graph);
  const llvm::DenseMap<mlir::Operation*, ir::Piece> pieces = ir::findPieces(graph);
  const auto stageOf = [&](mlir::Operation* op) { return pieces.lookup(op).stageIn(pipeline); };
  llvm::MapVector<mlir::Operation*, SharedGradient> all;
  for (const Gradient& gradient : llvm::reverse(gradients)) {
    SharedGradient& shared = all[gradient.source];
    shared.source = gradient.source;
    shared.layout = gradient.layout;
    for (mlir::Operation* reader : gradient.source->getUsers()) shared.parts[stageOf(reader)];
    for (mlir::Value part : gradient.parts) {
      shared.parts[stageOf(part.getDefiningOp())].push_back(part);
    }
  }
  const auto inOrder = llvm::make_second_range(llvm::reverse(all));
  return {inOrder.begin(), inOrder.end()};
}

mlir::Value zeroOfSums(StepBuilder& builder, mlir::Value summed) {
  return (isFloat(ir::dtypeOf(summed)) ? builder.real(0) : builder.integer(0)).value;
}

void sumGradients(mlir::ModuleOp graph, Finishes& finishes, std::vector<SharedGradient>& all) {
  for (SharedGradient& shared : all) {
    StepBuilder builder(graph, ir::nameOf(shared.source) + "/gradient");
    for (const auto& [stage, parts] : shared.parts) {
      finishes.enter(stage);
      const mlir::Value source = shared.source->getResult(0);
      shared.sums[stage] = parts.empty()
                               ? builder.filled(zeroOfSums(builder, source), source, shared.layout)
                               : sumOf(builder, parts, shared.layout);
    }
  }
  // Tied ones wait until each stage has done all that it can do alone.
  for (SharedGradient& shared : all) {
    shared.sums = finishes.sum(shared.sums, shared.layout, ir::nameOf(shared.source) + "/gradient");
  }
}

void outputGradient(mlir::ModuleOp graph, Finishes& finishes, const SharedGradient& shared,
                    const ByStage& factors) {
  for (const auto& [stage, sum] : shared.sums) {
    finishes.enter(stage);
    StepBuilder builder(graph, "optimizer");
    const Real factor(builder, {factors.at(stage), {}});
    const Term g = Real(builder, builder.over(sum, shared.layout)) * factor;
    builder.output(training::kGradientPrefix + ir::nameOf(shared.source), g.value, DType::F32);
    g.value.getUsers().begin()->setAttr("shape", shared.source->getAttr("shape"));
  }
}

}  // namespace

ByStage share(mlir::ModuleOp graph, Finishes& finishes, mlir::Value sum, mlir::Value more) {
  ByStage parts;
  StepBuilder builder(graph, "loss");
  const int64_t last = finishes.stages() - 1;
  for (int64_t stage = 0; stage < last; ++stage) {
    parts[stage] = zeroOfSums(builder, sum);
  }
  finishes.enter(last);
  parts[last] = more ? sumOf(builder, {sum, more}, {}) : sumOf(builder, {sum}, {});
  return finishes.sum(parts, {}, "loss");
}

ByStage outputMeans(mlir::ModuleOp graph, Finishes& finishes, const LossSums& sums) {
  const ByStage counts = sums.count ? share(graph, finishes, sums.count) : ByStage();
  const ByStage losses = share(graph, finishes, sums.loss, sums.routerLoss);
  const ByStage correct = sums.correct ? share(graph, finishes, sums.correct) : ByStage();
  std::map<std::string, ByStage> ofTerms;
  for (const auto& [name, sum] : sums.ofTerms) ofTerms[name] = share(graph, finishes, sum);
  StepBuilder builder(graph, "loss");
  ByStage divisors;
  for (const auto& [stage, loss] : losses) {
    finishes.enter(stage);
    const mlir::Value count = sums.count ? counts.at(stage) : builder.integer(1).value;
    const Real divisor(builder,
                       builder.apply(ir::Function::Max, {{count, {}}, builder.integer(1)}));
    const Term mean = Real(builder, {loss, {}}) / divisor;
    builder.output(training::kLoss, mean.value, DType::F32);
    builder.output(training::kCount, count, DType::I64);
    if (sums.correct) builder.output(training::kCorrect, correct.at(stage), DType::I64);
    for (const auto& [name, totals] : ofTerms) {
      builder.output(name, totals.at(stage), ir::dtypeOf(totals.at(stage)));
    }
    divisors[stage] = Term(divisor).value;
  }
  return divisors;
}

void finishStep(mlir::ModuleOp graph, Finishes& finishes, const std::vector<Gradient>& gradients,
                const std::function<ByStage()>& factors, const ProgramTraining& facts) {
  std::vector<SharedGradient> all = bySource(graph, gradients);
  sumGradients(graph, finishes, all);
  std::vector<std::vector<Gradient>> byStage(finishes.stages()), statistics(finishes.stages());
  for (const auto& [source, layout, parts, sums] : all) {
    for (const auto& [stage, sum] : sums) {
      const Gradient gradient{source, {sum}, layout, stage != sums.begin()->first};
      (isStatistic(gradient) ? statistics : byStage)[stage].push_back(gradient);
    }
  }
  const ByStage toTrue = factors();
  ByStage squares;
  for (const auto& [stage, own] : llvm::enumerate(byStage)) {
    finishes.enter(stage);
    squares[stage] = sumSquares(graph, own);
  }
  for (const auto& [stage, total] : finishes.sum(squares, {}, "gradient_norm")) {
    finishes.enter(stage);
    // First, since state may follow the weights as they were in the forward pass.
    if (facts.optimizer == Optimizer::None) {
      outputStatistics(graph, statistics[stage]);
    } else {
      updateStatistics(graph, statistics[stage], total, toTrue.at(stage));
    }
    buildUpdate(graph, byStage[stage], total, toTrue.at(stage), facts);
  }
  if (facts.optimizer != Optimizer::None) return;
  for (const SharedGradient& shared : all) {
    if (!isStatistic({shared.source})) outputGradient(graph, finishes, shared, toTrue);
  }
}

}  // namespace partita::passes::train

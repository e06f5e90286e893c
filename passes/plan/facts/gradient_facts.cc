// What the backward pass will read and write, as the gradient rules say.

#include "ir/builder/gradient_builder.h"
#include "ir/dialect/elementwise.h"
#include "ir/dialect/types.h"
#include "passes/autodiff/activity.h"
#include "passes/plan/facts/graph_facts.h"

namespace partita::passes {
namespace {

using ir::Function;
using Kernel = KernelFacts::Kind;

Shape statisticBytesOf(const OpFacts& op, const GradientFacts& gradient) {
  const int64_t wide = byteWidth(DType::F32);
  if (llvm::isa<ir::SoftmaxOp, ir::CrossEntropyOp>(op.op)) return {wide};
  if (!llvm::isa<ir::NormOp>(op.op) || gradient.readBytes[0] == 0) return {};
  Shape bytes(static_cast<size_t>(op.rule.statistics) * (gradient.gives(0) ? 2 : 1), wide);
  return bytes;
}

// A product's gradients take its operands' type, even where its result is wider.
int64_t gradientWidthOf(mlir::Value value) {
  auto product = value.getDefiningOp<ir::DotOp>();
  return byteWidth(ir::dtypeOf(product ? product->getOperand(0) : value));
}

GradientFacts gradientOf(const OpFacts& op, std::vector<bool> wanted) {
  const std::vector<bool> given = wanted;
  // Attention with a trained mask is decomposed first, and its own rule would refuse it.
  if (llvm::isa<ir::AttentionOp>(op.op) && wanted.size() > ir::AttentionOp::kMask)
    wanted[ir::AttentionOp::kMask] = false;
  const llvm::SmallVector<mlir::Value> saved =
      ir::savedForGradient(llvm::cast<ir::FactorOp>(op.op), wanted);
  const mlir::Value result = op.op->getResult(0);
  GradientFacts gradient{.upstreamBytes = gradientWidthOf(result),
                         .readsResult = llvm::is_contained(saved, result),
                         .passesOn = ir::appliesOneOf(op.op, {Function::Add, Function::Sub,
                                                              Function::Neg, Function::Copy}) ||
                                     llvm::isa<ir::ReshapeOp, ir::ConcatOp>(op.op)};
  for (auto [index, operand] : llvm::enumerate(op.op->getOperands())) {
    const int64_t bytes = byteWidth(ir::dtypeOf(operand));
    gradient.readBytes.push_back(llvm::is_contained(saved, operand) ? bytes : 0);
    gradient.writtenBytes.push_back(given[index] ? gradientWidthOf(operand) : 0);
  }
  gradient.statisticBytes = statisticBytesOf(op, gradient);
  return gradient;
}

// From the loss back to the product that makes them.
void markLogits(const OpFacts& loss, GraphFacts& graph) {
  for (int index = loss.operands[0]; index != kMadeInPlace;) {
    ValueFacts& value = graph.values[index];
    if (value.producer < 0) return;
    value.isLogits = true;
    OpFacts& op = graph.ops[value.producer];
    op.kernel.mayPadRows = op.kernel.kind == Kernel::Product;
    const auto asLarge = llvm::find_if(op.operands, [&](int operand) {
      return operand != kMadeInPlace &&
             elementCount(graph.values[operand].shape) == elementCount(value.shape);
    });
    if (op.kernel.kind != Kernel::Pointwise || asLarge == op.operands.end()) return;
    index = *asLarge;
  }
}

}  // namespace

void addGradientFacts(mlir::ModuleOp graph, const TrainingJob& job, GraphFacts& facts) {
  const llvm::DenseSet<mlir::Value> active =
      findActiveValues(graph, job.optimizer == Optimizer::None && job.microbatches == 1);
  for (ValueFacts& value : facts.values) {
    value.hasGradient = value.isOutput && active.contains(value.op->getResult(0));
  }
  for (OpFacts& op : llvm::reverse(facts.ops)) {
    if (llvm::isa<ir::CrossEntropyOp>(op.op)) markLogits(op, facts);
    const bool isFlat =
        ir::appliesOneOf(op.op, {Function::Sign, Function::Floor, Function::Ceil, Function::Round});
    if (!facts.values[op.result].hasGradient || isFlat) continue;
    op.gradient = gradientOf(op, activeOperands(op.op, active));
    for (auto [operand, value] : llvm::enumerate(op.operands)) {
      if (op.gradient.gives(operand)) facts.values[value].hasGradient = true;
    }
  }
  for (ValueFacts& value : facts.values) {
    if (value.kind != ValueFacts::Kind::Parameter || value.uses.empty()) continue;
    const auto product = llvm::find_if(value.uses, [&](const Use& use) {
      return facts.ops[use.op].kernel.kind == Kernel::Product;
    });
    value.mainUse = product == value.uses.end() ? value.uses.front() : *product;
  }
}

}  // namespace partita::passes

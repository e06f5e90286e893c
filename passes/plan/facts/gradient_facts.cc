// What the backward pass will read and write, as the gradient rules say.

#include "ir/builder/gradient_builder.h"
#include "ir/dialect/types.h"
#include "ir/dialect/weight_notes.h"
#include "passes/autodiff/activity.h"
#include "passes/plan/facts/graph_facts.h"

namespace partita::passes {
namespace {

using Gift = GradientFacts::Gift;
using Kernel = ir::KernelKind;

Shape statisticBytesOf(const OpFacts& op, const GradientFacts& gradient) {
  const int64_t wide = byteWidth(DType::F32);
  if (op.normalized.empty()) return {};
  if (!llvm::isa<ir::NormOp>(op.op)) return {wide};
  // A norm works its statistics out again, and its operand's gradient needs as many more.
  if (!gradient.reads(ir::NormOp::kInput)) return {};
  Shape bytes(static_cast<size_t>(op.rule.statistics) * (gradient.gives(0) ? 2 : 1), wide);
  return bytes;
}

// Runs the op's rule on a copy, whose result stands in for its own gradient.
GradientFacts gradientOf(const OpFacts& op, std::vector<bool> wanted) {
  GradientFacts gradient{.readsOperand = std::vector<bool>(wanted.size())};
  // Attention with a trained mask is decomposed first, and its own rule would refuse it.
  const bool trainsMask = llvm::isa<ir::AttentionOp>(op.op) &&
                          wanted.size() > ir::AttentionOp::kMask && wanted[ir::AttentionOp::kMask];
  if (trainsMask) wanted[ir::AttentionOp::kMask] = false;

  mlir::Operation* next = op.op->getNextNode();
  if (auto saving = llvm::dyn_cast<ir::SavingOp>(mlir::OpBuilder(next).clone(*op.op))) {
    for (const auto& [type, factors] : saving.savedResults()) {
      gradient.savedResults.emplace_back(
          byteWidth(type) * op.rule.sizeOf(ir::without(factors, op.rule.result)),
          op.rule.sizeOf(ir::without(op.rule.result, factors)));
    }
    ir::addSavedResults(saving);
  }
  auto copy = llvm::cast<ir::FactorOp>(next->getPrevNode());
  const mlir::Value upstream = copy->getResult(0);
  const auto note = [&](const ir::Term& term) {
    gradient.readsResult |= term.value == upstream;
    for (auto [position, operand] : llvm::enumerate(copy->getOperands())) {
      if (operand == term.value) gradient.readsOperand[position] = true;
    }
    return term.value;
  };
  for (mlir::Value part : ir::GradientBuilder(copy, upstream, wanted, note, next).run()) {
    gradient.gifts.push_back(!part                    ? Gift::None
                             : part == upstream       ? Gift::Upstream
                             : isSumOfBroadcast(part) ? Gift::SumOfBroadcast
                                                      : Gift::Other);
  }
  while (next->getPrevNode() != op.op) next->getPrevNode()->erase();

  if (trainsMask) gradient.gifts[ir::AttentionOp::kMask] = Gift::Other;
  if (llvm::all_of(gradient.gifts, [](Gift gift) { return gift == Gift::None; })) return {};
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
    const bool isLight = op.kernel.kind == Kernel::Pointwise || op.kernel.kind == Kernel::View;
    if (!isLight || asLarge == op.operands.end()) return;
    index = *asLarge;
  }
}

}  // namespace

void addGradientFacts(mlir::ModuleOp graph, const TrainingJob& job, GraphFacts& facts) {
  // Each has a buffer: the hyperparameters and what follows from them, the counters, and the loss.
  constexpr int64_t kScalarsOfStep = 24;
  facts.constantBytes += kScalarsOfStep * kBufferAlignment;
  const llvm::DenseSet<mlir::Value> active =
      findActiveValues(graph, job.optimizer == Optimizer::None && job.microbatches == 1);
  for (auto [output, value] : facts.outputs) {
    if (ir::isNextValue(output) || !active.contains(output.getValue())) continue;
    facts.values[value].hasGradient = true;
  }
  for (OpFacts& op : llvm::reverse(facts.ops)) {
    if (llvm::isa<ir::CrossEntropyOp>(op.op)) markLogits(op, facts);
    if (!facts.values[op.result].hasGradient) continue;
    op.gradient = gradientOf(op, activeOperands(op.op, active));
    for (auto [operand, value] : llvm::enumerate(op.operands)) {
      if (op.gradient.gives(operand)) facts.values[value].hasGradient = true;
    }
  }
  std::map<Shape, int64_t> counts;
  for (const ValueFacts& value : facts.values) counts[value.shape] += value.isTrained() ? 1 : 0;
  for (ValueFacts& value : facts.values) {
    if (value.kind != ValueFacts::Kind::Parameter || value.uses.empty()) continue;
    if (value.isTrained()) value.equalParameters = counts[value.shape];
    const auto product = llvm::find_if(value.uses, [&](const Use& use) {
      return facts.ops[use.op].kernel.kind == Kernel::Product;
    });
    value.mainUse = product == value.uses.end() ? value.uses.front() : *product;
  }
}

}  // namespace partita::passes

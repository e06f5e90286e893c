#include "passes/autodiff/activity.h"

#include "ir/dialect/annotations.h"
#include "ir/dialect/elementwise.h"
#include "ir/dialect/own_loss.h"
#include "ir/dialect/types.h"
#include "passes/autodiff/logits.h"

namespace partita::passes {
namespace {

// An activation that only multiplies something. Its own gradient needs its operand, and shares a
// kernel with the product's, so saving it as well would only add traffic.
bool isGate(mlir::Operation* op) {
  return ir::appliesOneOf(op, {ir::Function::Silu, ir::Function::Gelu, ir::Function::GeluTanh}) &&
         op->hasOneUse() && ir::appliesOneOf(*op->user_begin(), {ir::Function::Mul});
}

// Working it out again would save the product instead, which is as large.
bool isScaledProduct(mlir::Operation* op) {
  if (!ir::appliesOneOf(op, {ir::Function::Mul})) return false;
  const mlir::Value product = op->getOperand(0);
  return product.getDefiningOp<ir::DotOp>() && product.hasOneUse() &&
         ir::splatOf(op->getOperand(1));
}

// Scores that are computed again may round otherwise, and saved rows must meet the same choices.
bool makesChoices(mlir::Operation* op) {
  return llvm::isa<ir::TopKOp>(op) || llvm::any_of(op->getUsers(), [&](mlir::Operation* user) {
           auto routing = llvm::dyn_cast<ir::RoutingOp>(user);
           return routing && routing.getChoices() == op->getResult(0);
         });
}

}  // namespace

llvm::DenseSet<mlir::Value> findActiveValues(mlir::ModuleOp graph, bool ofInputs) {
  llvm::DenseSet<mlir::Value> active;
  for (mlir::Operation& op : ir::bodyOf(graph)) {
    if (op.getNumResults() == 0 || !isFloat(ir::dtypeOf(op.getResult(0)))) continue;
    bool isActive = llvm::is_contained(activeOperands(&op, active), true);
    if (auto parameter = llvm::dyn_cast<ir::ParameterOp>(op)) {
      isActive = parameter.getRole() == WeightRole::Parameter;
    } else if (auto input = llvm::dyn_cast<ir::InputOp>(op)) {
      const bool isLabels = input.getLabel() == training::kLabels && !ir::hasOwnLoss(graph);
      isActive = ofInputs && !isLabels && !input.getLabel().starts_with(training::kReservedPrefix);
    }
    if (isActive && !op.hasAttr(ir::kDetachedAttr)) active.insert(op.getResult(0));
  }
  return active;
}

std::vector<bool> activeOperands(mlir::Operation* op, const llvm::DenseSet<mlir::Value>& active) {
  std::vector<bool> flags;
  for (mlir::Value operand : op->getOperands()) flags.push_back(active.contains(operand));
  return flags;
}

bool isRecomputed(mlir::Operation* op, Recompute recompute, bool isRouted) {
  if (isRemade(op)) return true;
  // Routed rows are many, so what a kernel can make again on the way is never saved.
  const bool savesAll = recompute == Recompute::None;
  if (!llvm::isa<ir::FactorOp>(op) || (savesAll && !isRouted && !isGate(op))) return false;
  if (makesChoices(op)) return false;
  const std::optional<int64_t> block = ir::blockOf(op);
  const auto isElsewhere = [&](mlir::Operation* user) { return ir::blockOf(user) != block; };
  if (llvm::any_of(op->getUsers(), isElsewhere)) return false;
  if ((isRouted && !savesAll) || (recompute == Recompute::Full && block)) return true;
  if (isScaledProduct(op)) return false;
  // Working out a sum again would save both its terms instead.
  if (auto map = llvm::dyn_cast<ir::ElementwiseOp>(op)) {
    return map.getFunction() != ir::Function::Add && map.getFunction() != ir::Function::Sub;
  }
  return llvm::isa<ir::CheapOp>(op);
}

bool isGatheredAgain(const Mesh& mesh, const Shape& shape, const Layout& held, const Layout& read) {
  return elementCount(largestLocalShape(mesh, read, shape)) >
         elementCount(largestLocalShape(mesh, held, shape));
}

bool isSumOfBroadcast(mlir::Value part) { return part.getDefiningOp<ir::ReduceOp>() != nullptr; }

bool gradientWaits(bool loops, const TrainingJob& job) { return loops && job.zero.value_or(0) < 2; }

}  // namespace partita::passes

#include "passes/normalize/state_updates.h"

#include "llvm/ADT/SetVector.h"

#include "ir/dialect/weight_notes.h"
#include "passes/normalize/form.h"

namespace partita::passes::normalize {
namespace {

// The ops that only the next state needs, less those that all blocks might share.
llvm::DenseSet<Operation*> findUpdatingOps(mlir::Block& body,
                                           const llvm::DenseSet<Operation*>& ofParameters) {
  llvm::DenseSet<Operation*> updating;
  const auto isUpdating = [&](Operation* user) {
    auto output = llvm::dyn_cast<ir::OutputOp>(user);
    return output ? ir::isNextValue(output) : updating.contains(user);
  };
  for (Operation& op : llvm::reverse(body)) {
    if (ofParameters.contains(&op) && llvm::all_of(op.getUsers(), isUpdating)) updating.insert(&op);
  }
  return updating;
}

// Not the parameters themselves.
llvm::DenseSet<Operation*> findOpsOfParameters(mlir::Block& body) {
  llvm::DenseSet<Operation*> found;
  const auto isOfParameters = [&](Value operand) {
    return operand.getDefiningOp<ir::ParameterOp>() || found.contains(operand.getDefiningOp());
  };
  for (Operation& op : body) {
    if (op.getNumResults() > 0 && llvm::any_of(op.getOperands(), isOfParameters)) found.insert(&op);
  }
  return found;
}

}  // namespace

void adoptStateUpdates(mlir::ModuleOp graph, std::vector<Stack>& stacks) {
  mlir::Block& body = ir::bodyOf(graph);
  if (llvm::none_of(body.getOps<ir::OutputOp>(), ir::isNextValue)) return;
  llvm::DenseMap<Operation*, Block*> homes;
  for (Stack& stack : stacks) {
    for (Block& block : stack) {
      for (Operation* op : block) homes[op] = &block;
    }
  }
  const llvm::DenseSet<Operation*> ofParameters = findOpsOfParameters(body);
  const llvm::DenseSet<Operation*> updating = findUpdatingOps(body, ofParameters);
  for (ir::OutputOp output : body.getOps<ir::OutputOp>()) {
    llvm::SetVector<Operation*> reached;
    reached.insert(output.getValue().getDefiningOp());
    Block update;
    llvm::SetVector<Block*> sources;
    for (size_t next = 0; next < reached.size(); ++next) {
      Operation* op = reached[next];
      if (updating.contains(op) && !homes.contains(op)) {
        update.push_back(op);
        for (const Value operand : op->getOperands()) reached.insert(operand.getDefiningOp());
      } else if (ofParameters.contains(op)) {
        sources.insert(homes.lookup(op));
      }
    }
    if (sources.size() != 1 || sources.front() == nullptr) continue;
    llvm::sort(update, [](Operation* a, Operation* b) { return a->isBeforeInBlock(b); });
    llvm::append_range(*sources.front(), update);
    for (Operation* op : update) homes[op] = sources.front();
  }
}

}  // namespace partita::passes::normalize

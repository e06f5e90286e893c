// Finds the ops that the model's own pins name, so that no later pass merges them away.

#include "llvm/ADT/StringSet.h"

#include "passes/normalize/form.h"
#include "passes/normalize/steps.h"

namespace partita::passes {
namespace normalize {
namespace {

bool isPlanned(Operation& op) {
  return op.hasAttr(ir::kStrategyAttr) || op.hasAttr(ir::kHeldAttr) ||
         llvm::isa<ir::ReshardOp, ir::CollectiveOp>(op) ||
         llvm::any_of(op.getResults(), ir::isPartitioned);
}

void markPinnedOps(mlir::ModuleOp graph) {
  llvm::StringSet<> names;
  for (const std::string& pin : ir::pinsOf(graph)) {
    names.insert(llvm::StringRef(pin).rsplit('=').first.trim());
  }
  for (Operation& op : ir::bodyOf(graph)) {
    if (isPlanned(op)) {
      refuse("the graph has been planned already; give it as it was before planning");
    }
    if (llvm::isa<ir::FactorOp>(op) && names.contains(ir::nameOf(&op))) {
      op.setDiscardableAttr(kPinnedAttr, mlir::UnitAttr::get(graph.getContext()));
    }
  }
}

}  // namespace
}  // namespace normalize

GraphPass markPinnedOpsPass() {
  return {"partita-mark-pinned-ops", "Protects the ops that the model pins by name",
          normalize::markPinnedOps};
}

}  // namespace partita::passes

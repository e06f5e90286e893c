// Finds the ops that the model's own pins name, so that no later pass merges them away.

#include "llvm/ADT/StringSet.h"

#include "passes/normalize/form.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_MARKPINNEDOPS
#include "passes/passes.h.inc"

namespace normalize {
namespace {

struct MarkPinnedOps : impl::MarkPinnedOpsBase<MarkPinnedOps> {
  void run(mlir::ModuleOp graph) override {
    llvm::StringSet<> names;
    for (const std::string& pin : ir::pinsOf(graph)) {
      names.insert(llvm::StringRef(pin).rsplit('=').first.trim());
    }
    for (Operation& op : ir::bodyOf(graph)) {
      if (llvm::isa<ir::FactorOp>(op) && names.contains(ir::nameOf(&op))) {
        op.setDiscardableAttr(kPinnedAttr, mlir::UnitAttr::get(graph.getContext()));
      }
    }
  }
};

}  // namespace
}  // namespace normalize
}  // namespace partita::passes

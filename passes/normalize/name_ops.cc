// Pins and strategy checkpoints find ops by name, so each needs its own.

#include "llvm/ADT/StringMap.h"

#include "passes/normalize/form.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_NAMEOPS
#include "passes/passes.h.inc"

namespace normalize {
namespace {

struct NameOps : impl::NameOpsBase<NameOps> {
  void run(mlir::ModuleOp graph) override {
    // Of the ops that share a name, a product is the one that a user means.
    std::vector<Operation*> ops;
    std::vector<Operation*> others;
    for (Operation& op : ir::bodyOf(graph)) {
      if (!llvm::isa<ir::FactorOp, ir::MadeInPlaceOp>(op)) continue;
      op.removeDiscardableAttr(kPinnedAttr);
      (llvm::isa<ir::ProductOp>(op) ? ops : others).push_back(&op);
    }
    llvm::append_range(ops, others);

    llvm::StringMap<int> lastSuffix;
    std::vector<Operation*> unnamed;
    for (Operation* op : ops) {
      const std::string name = ir::nameOf(op);
      if (name.empty() || !lastSuffix.try_emplace(name, 1).second) unnamed.push_back(op);
    }
    for (Operation* op : unnamed) {
      const std::string stem = ir::nameOf(op).empty() ? ir::kindOf(op) : ir::nameOf(op);
      std::string name = stem;
      while (!lastSuffix.try_emplace(name, 1).second) {
        name = stem + "_" + std::to_string(++lastSuffix[stem]);
      }
      ir::setName(op, name);
    }
  }
};

}  // namespace
}  // namespace normalize
}  // namespace partita::passes

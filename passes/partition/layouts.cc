#include "passes/partition/layouts.h"

#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"

namespace partita::passes {

Layout ownLayoutOf(mlir::Operation* op, size_t result) {
  auto factorOp = llvm::dyn_cast<ir::FactorOp>(op);
  const std::optional<ir::Strategy> strategy = ir::strategyOf(op);
  if (factorOp && strategy) return factorOp.factorRule().resultLayout(*strategy, result);
  const Layout whole = Layout::whole(ir::rankOf(op->getResult(result)));
  return factorOp ? whole : ir::heldLayoutOf(op).value_or(whole);
}

Layout restingLayoutOf(mlir::Operation* op, size_t result) {
  const std::optional<Layout> held = result == 0 ? ir::heldLayoutOf(op) : std::nullopt;
  return held ? *held : ownLayoutOf(op, result).reduced();
}

}  // namespace partita::passes

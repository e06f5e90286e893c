#include "passes/partition/layouts.h"

#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"

namespace partita::passes {

Layout ownLayoutOf(mlir::Operation* op) {
  auto factorOp = llvm::dyn_cast<ir::FactorOp>(op);
  const std::optional<ir::Strategy> strategy = ir::strategyOf(op);
  if (factorOp && strategy) return factorOp.factorRule().resultLayout(*strategy);
  const Layout whole = Layout::whole(ir::rankOf(op->getResult(0)));
  return factorOp ? whole : ir::heldLayoutOf(op).value_or(whole);
}

Layout restingLayoutOf(mlir::Operation* op) {
  return ir::heldLayoutOf(op).value_or(ownLayoutOf(op).reduced());
}

}  // namespace partita::passes

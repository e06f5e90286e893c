#include "compiler/import/arrays/gradients.h"

#include "ir/builder/gradient_builder.h"

namespace partita::arrays {

Array gradientOf(llvm::function_ref<Array(const Array&)> function, const Array& x,
                 const Array& upstream) {
  // A copy, since the function may also read `x` as something else.
  const Array start = apply(Function::Copy, {x});
  const Array y = function(start);
  if (y.shape != upstream.shape) {
    refuse("the gradient ", toString(upstream.shape), " is not that of ", toString(y.shape));
  }
  mlir::Operation* end = start.held().getParentBlock()->getTerminator();
  llvm::DenseSet<mlir::Value> reached{start.value};
  const auto isReached = [&](mlir::Value value) { return reached.contains(value); };
  std::vector<ir::FactorOp> path;
  for (mlir::Operation* op = start.value.getDefiningOp(); op != end; op = op->getNextNode()) {
    if (llvm::none_of(op->getOperands(), isReached)) continue;
    reached.insert(op->getResult(0));
    path.push_back(llvm::cast<ir::FactorOp>(op));
  }

  llvm::DenseMap<mlir::Value, mlir::Value> gradients{{y.held(), upstream.held()}};
  for (ir::FactorOp op : llvm::reverse(path)) {
    const mlir::Value given = gradients.lookup(op->getResult(0));
    if (!given) continue;
    std::vector<bool> wanted;
    for (const mlir::Value operand : op->getOperands()) wanted.push_back(isReached(operand));
    ir::GradientBuilder rule(
        op, given, wanted, [](const ir::Term& term) { return term.value; }, end);
    for (auto [operand, part] : llvm::zip(op->getOperands(), rule.run())) {
      if (!part) continue;
      mlir::Value& sum = gradients[operand];
      sum = sum ? x.builder->elementwise(Function::Add, {sum, part}) : part;
    }
  }
  const mlir::Value gradient = gradients.lookup(start.value);
  return gradient ? x.with(gradient) : broadcast(x.scalar(0), x.shape);
}

}  // namespace partita::arrays

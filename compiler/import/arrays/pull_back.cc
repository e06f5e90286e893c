#include "compiler/import/arrays/pull_back.h"

#include "ir/builder/gradient_builder.h"
#include "ir/dialect/types.h"

namespace partita::arrays {

Array pullBack(const Array& result, const Array& upstream, const Array& x) {
  if (upstream.shape != result.shape) {
    refuse("a gradient of shape ", toString(upstream.shape), " does not fit ",
           toString(result.shape));
  }
  llvm::DenseSet<mlir::Value> reached{x.held()};
  std::vector<ir::FactorOp> between;
  for (mlir::Operation* op = x.value.getDefiningOp(); op != nullptr; op = op->getNextNode()) {
    const bool follows =
        llvm::any_of(op->getOperands(), [&](mlir::Value value) { return reached.contains(value); });
    if (!follows || !llvm::isa<ir::FactorOp>(op) || !isFloat(ir::dtypeOf(op->getResult(0))))
      continue;
    reached.insert(op->getResult(0));
    between.push_back(llvm::cast<ir::FactorOp>(op));
  }

  llvm::DenseMap<mlir::Value, mlir::Value> gradients{{result.held(), upstream.held()}};
  for (ir::FactorOp op : llvm::reverse(between)) {
    const mlir::Value given = gradients.lookup(op->getResult(0));
    if (!given) continue;
    std::vector<bool> wanted;
    for (mlir::Value operand : op->getOperands()) wanted.push_back(reached.contains(operand));
    ir::GradientBuilder builder(op, given, wanted, std::mem_fn(&ir::Term::value),
                                op->getBlock()->getTerminator());
    for (auto [operand, part] : llvm::zip(op->getOperands(), builder.run())) {
      if (!part) continue;
      mlir::Value& sum = gradients[operand];
      sum = sum ? x.builder->elementwise(Function::Add, {sum, part}) : part;
    }
  }
  const mlir::Value gradient = gradients.lookup(x.value);
  return gradient ? x.with(gradient) : broadcast(x.scalar(0), x.shape);
}

}  // namespace partita::arrays

// Marks the layers' products with their weights. Routers, heads and what works in f32 stay as they
// are, and so do an adapter's thin products, which would gain nothing.

#include "base/support/error.h"
#include "ir/analysis/weight_products.h"
#include "ir/dialect/fp8.h"
#include "ir/dialect/narrow_parameters.h"
#include "passes/normalize/form.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_MARKFP8PRODUCTS
#include "passes/passes.h.inc"

namespace {

using ir::Fp8Role;

llvm::DenseSet<mlir::Operation*> findOpsOfInputs(mlir::ModuleOp graph) {
  llvm::DenseSet<mlir::Operation*> found;
  const auto isFound = [&](mlir::Value value) { return found.contains(value.getDefiningOp()); };
  for (mlir::Operation& op : ir::bodyOf(graph)) {
    if (llvm::isa<ir::InputOp>(op) || llvm::any_of(op.getOperands(), isFound)) found.insert(&op);
  }
  return found;
}

bool isOfAdapter(const ir::WeightProduct& product) {
  const llvm::StringRef name = ir::ParameterOp(product.weight).getLabel();
  return name.contains("lora_");
}

// A GPU can take a narrow weight's codes only if their scales can wait until after the sums.
bool needsWidening(const ir::WeightProduct& product) {
  const std::optional<NarrowWeight> narrow = ir::heldNarrowOf(product.weight);
  return narrow && (narrow->rounding != NarrowFormat::Fp8 || !llvm::isa<ir::DotOp>(product.op) ||
                    product.op->getOperand(product.operand).getDefiningOp() != product.weight);
}

struct MarkFp8Products : impl::MarkFp8ProductsBase<MarkFp8Products> {
  void run(mlir::ModuleOp graph) override {
    const llvm::DenseSet<mlir::Operation*> ofInputs = findOpsOfInputs(graph);
    bool hasAny = false;
    for (const ir::WeightProduct& product : ir::findWeightProducts(graph)) {
      const mlir::Value input = product.op->getOperand(1 - product.operand);
      if (product.role != ir::WeightProduct::Role::Layer || isOfAdapter(product) ||
          !isNarrowFloat(ir::dtypeOf(input)) || !ofInputs.contains(input.getDefiningOp()) ||
          !llvm::is_contained(product.isSummed, true)) {
        continue;
      }
      hasAny = true;
      if (needsWidening(product)) continue;
      ir::Fp8Roles roles{Fp8Role::Activation, Fp8Role::Activation};
      roles[product.operand] = Fp8Role::Weight;
      ir::setFp8Roles(product.op, roles);
    }
    if (hasAny) return graph->setAttr(ir::kFp8Attr, mlir::UnitAttr::get(graph.getContext()));
    refuse("--products fp8: the model has no product of 16-bit activations with a weight, but for ",
           "any head; leave the option out");
  }
};

}  // namespace
}  // namespace partita::passes

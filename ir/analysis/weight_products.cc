#include "ir/analysis/weight_products.h"

#include "ir/analysis/routed_values.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/elementwise.h"
#include "ir/dialect/types.h"

namespace partita::ir {
namespace {

using Role = WeightProduct::Role;
using Products = llvm::DenseMap<mlir::Operation*, WeightProduct*>;

std::optional<WeightProduct> traceToWeight(mlir::Operation* product, size_t operand) {
  const FactorMap own = factorMapOf(product);
  std::vector<bool> isSummed;
  // A grouped dot that is combined sums over the experts too, but the other operand may lack them.
  Factors kept = own.result;
  if (auto routing = llvm::dyn_cast<RoutingOp>(product))
    kept = joined(kept, routingFactorsOf(routing).experts);
  for (const int factor : own.operands[operand]) isSummed.push_back(!has(kept, factor));

  mlir::Operation* source = product->getOperand(operand).getDefiningOp();
  while (appliesOneOf(source, {Function::Copy, Function::Cast}) ||
         llvm::isa<SliceOp, ReshapeOp>(source)) {
    const FactorMap map = factorMapOf(source);
    Factors summed;
    for (auto [factor, isSo] : llvm::zip(map.result, isSummed)) {
      if (isSo) summed.push_back(factor);
    }
    const Factors made = without(map.result, map.operands[0]);
    const bool areMadeSummed = !made.empty() && without(made, summed).empty();
    isSummed.clear();
    for (const int factor : map.operands[0])
      isSummed.push_back(has(map.result, factor) ? has(summed, factor) : areMadeSummed);
    source = source->getOperand(0).getDefiningOp();
  }
  auto weight = llvm::dyn_cast<ParameterOp>(source);
  if (!weight || !isFloat(dtypeOf(weight))) return std::nullopt;
  return WeightProduct{product, operand, weight, isSummed};
}

// Visits the products that reach an op of the kind with no other product between.
template <class End>
void forEachLastBefore(mlir::ModuleOp graph, const Products& products,
                       llvm::function_ref<void(WeightProduct&)> visit) {
  llvm::DenseSet<mlir::Operation*> reaching;
  for (mlir::Operation& op : llvm::reverse(bodyOf(graph))) {
    if (!llvm::isa<End>(op) && !reaching.contains(&op)) continue;
    if (WeightProduct* product = products.lookup(&op)) {
      visit(*product);
      continue;
    }
    for (const mlir::Value operand : op.getOperands()) reaching.insert(operand.getDefiningOp());
  }
}

// Marks the products of what is computed from routers' scores alone.
void findWeighedBiases(mlir::ModuleOp graph, const Products& products) {
  enum Origin { kOfRouter = 1, kOfOther = 2 };
  llvm::DenseMap<mlir::Operation*, int> origins;
  for (mlir::Operation& op : bodyOf(graph)) {
    int origin = llvm::isa<InputOp>(op) ? kOfOther : 0;
    for (const mlir::Value operand : op.getOperands())
      origin |= origins.lookup(operand.getDefiningOp());
    if (WeightProduct* product = products.lookup(&op)) {
      const bool isOfScores = origin == kOfRouter;
      origin = product->role == Role::Router ? kOfRouter : kOfOther;
      if (isOfScores) product->role = Role::Router;
    }
    origins[&op] = origin;
  }
}

}  // namespace

std::vector<WeightProduct> findWeightProducts(mlir::ModuleOp graph) {
  std::vector<WeightProduct> found;
  for (mlir::Operation& op : bodyOf(graph)) {
    if (!llvm::isa<DotOp, GroupedDotOp>(op)) continue;
    std::optional<WeightProduct> product = traceToWeight(&op, 1);
    if (!product && llvm::isa<DotOp>(op)) product = traceToWeight(&op, 0);
    if (product) found.push_back(std::move(*product));
  }
  Products products;
  for (WeightProduct& product : found) products[product.op] = &product;
  forEachLastBefore<OutputOp>(graph, products, [](WeightProduct& product) {
    if (!blockOf(product.op)) product.role = Role::Head;
  });
  if (bodyOf(graph).getOps<GroupedDotOp>().empty()) return found;
  forEachLastBefore<TopKOp>(graph, products,
                            [](WeightProduct& product) { product.role = Role::Router; });
  findWeighedBiases(graph, products);
  return found;
}

}  // namespace partita::ir

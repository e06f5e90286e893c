#include "passes/plan/facts/model_work.h"

namespace partita::passes {

double modelFlopsOf(const GraphFacts& graph) {
  double flops = 0;
  for (const OpFacts& op : graph.ops) {
    // A product's gradient is one more for each of its two sides that needs it.
    const auto gives = [&](size_t operand) { return op.gradient.gives(operand); };
    const auto passes =
        1 + std::min<int64_t>(llvm::count_if(llvm::seq(op.operands.size()), gives), 2);
    for (const ir::Factors& product : op.rule.products) {
      double points = 1;
      for (int factor : product) points *= static_cast<double>(op.rule.sizes[factor]);
      flops += 2 * points * op.rule.productShare * static_cast<double>(passes);
    }
  }
  return flops;
}

int64_t tokensOf(const GraphFacts& graph) {
  for (const OpFacts& op : graph.ops) {
    if (!llvm::isa<ir::GatherOp>(op.op) || llvm::is_contained(op.operands, kMadeInPlace)) continue;
    const ValueFacts& table = graph.values[op.operands[0]];
    const ValueFacts& indices = graph.values[op.operands[1]];
    if (table.dependsOnParameters && !table.dependsOnInputs && indices.dependsOnInputs)
      return elementCount(indices.shape);
  }
  return 0;
}

}  // namespace partita::passes

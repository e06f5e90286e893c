#include "passes/plan/op_cost.h"

#include "ir/attention_factors.h"

namespace partita::passes {
namespace {

using Kernel = KernelFacts::Kind;

// A library's smallest product or attention takes as long as this many of the smallest kernels.
constexpr double kLibraryLaunches = 3;
constexpr double kPointwiseFlops = 2;
constexpr double kRowwiseFlops = 8;
// Tensor cores need rows of a multiple of 8 elements, and run at about a sixth without them.
constexpr int64_t kAlignment = 8;
constexpr double kUnalignedEfficiency = 1.0 / 6;
// Fused attention's share of the product rate grows with the heads' width.
constexpr double kFullAttentionWidth = 128;
constexpr double kLeastAttentionEfficiency = 0.25;
constexpr double kMostAttentionEfficiency = 0.85;

double elementsOf(const Shape& local, const ir::Factors& factors) {
  double count = 1;
  for (int factor : factors) count *= static_cast<double>(local[factor]);
  return count;
}

bool isAligned(const OpFacts& dot, const Shape& local) {
  const ir::FactorRule& rule = dot.rule;
  const auto isMultiple = [&](const ir::Factors& factors) {
    return elementCount(ir::pick(local, factors)) % kAlignment == 0;
  };
  if (!isMultiple(rule.ofKind(ir::FactorKind::Reduced))) return false;
  if (dot.kernel.mayPadRows || rule.result.empty()) return true;
  const int side = ir::has(rule.operands[1], rule.result.back()) ? 1 : 0;
  return isMultiple(ir::without(rule.operands[side], rule.operands[1 - side]));
}

void addAttention(const OpFacts& op, const Shape& local, KernelWork& work) {
  const ir::AttentionFactors factors = ir::factorsOf(llvm::cast<ir::AttentionOp>(op.op));
  // Causality skips least for the device that has the last queries.
  const double queryShare =
      elementsOf(local, factors.queries) / elementsOf(op.rule.sizes, factors.queries);
  work.productFlops *= 1 - (1 - op.rule.productShare) * queryShare;
  work.efficiency = std::clamp(elementsOf(local, factors.keyWidth) / kFullAttentionWidth,
                               kLeastAttentionEfficiency, kMostAttentionEfficiency);
}

KernelWork workOf(const OpFacts& op, const Shape& local, bool isGpu) {
  const double results = elementsOf(local, op.rule.result);
  KernelWork work{.launches = static_cast<double>(op.kernel.launches),
                  .bytes = results * op.kernel.writtenBytes,
                  .isHalf = op.kernel.isHalf};
  for (auto [operand, factors] : llvm::enumerate(op.rule.operands)) {
    const bool isTable = op.kernel.kind == Kernel::Lookup && operand == 0;
    work.bytes += (isTable ? results : elementsOf(local, factors)) * op.kernel.readBytes[operand];
  }
  for (const ir::Factors& product : op.rule.products)
    work.productFlops += 2 * elementsOf(local, product);
  switch (op.kernel.kind) {
    case Kernel::Product:
      work.launches = kLibraryLaunches;
      if (isGpu && work.isHalf && !isAligned(op, local)) work.efficiency = kUnalignedEfficiency;
      break;
    case Kernel::Attention:
      work.launches = kLibraryLaunches;
      addAttention(op, local, work);
      break;
    case Kernel::Rowwise:
      work.scalarFlops = kRowwiseFlops * elementsOf(local, op.rule.operands[0]);
      break;
    default:
      work.scalarFlops = kPointwiseFlops * results;
  }
  return work;
}

}  // namespace

OpCost costOf(const OpFacts& op, const ir::Strategy& strategy, const CostModel& model) {
  const Shape local = op.rule.localSizes(model.mesh(), strategy);
  OpCost cost{model.kernelSeconds(workOf(op, local, model.cluster().isGpu()))};
  for (int factor : op.normalized) llvm::append_range(cost.group, strategy[factor]);
  if (cost.group.empty()) return cost;

  // Each all-reduce ends a kernel, and the next one reads the operand again.
  cost.seconds *= static_cast<double>(op.kernel.statisticBytes.size() + 1);
  cost.scratchBytes = elementCount(ir::pick(local, op.rule.operands[0])) * byteWidth(DType::F32);
  const int64_t rows =
      elementCount(ir::pick(local, ir::without(op.rule.operands[0], op.normalized)));
  for (int64_t bytes : op.kernel.statisticBytes) {
    cost.allReducedBytes.push_back(rows * bytes);
    cost.seconds += model.collectiveSeconds(ReshardKind::AllReduce, cost.group, rows * bytes);
  }
  return cost;
}

}  // namespace partita::passes

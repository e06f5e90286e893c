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
// Five products in place of two, since the scores are worked out again.
constexpr double kAttentionGradientWork = 2.5;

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

KernelWork gradientWorkOf(const OpFacts& op, const Shape& local, bool isGpu) {
  const GradientFacts& gradient = op.gradient;
  const double upstream = elementsOf(local, op.rule.result) * gradient.upstreamBytes;
  KernelWork work = workOf(op, local, isGpu);
  double parts = 0;
  work.bytes = gradient.readsResult ? upstream : 0;
  for (auto [operand, factors] : llvm::enumerate(op.rule.operands)) {
    const double elements = elementsOf(local, factors);
    work.bytes += elements * gradient.readBytes[operand];
    const bool isPassedOn =
        gradient.passesOn && op.rule.sizeOf(factors) == op.rule.sizeOf(op.rule.result);
    if (!gradient.gives(operand) || isPassedOn) continue;
    ++parts;
    work.bytes += upstream + elements * gradient.writtenBytes[operand];
  }
  work.launches = parts * (op.kernel.isLibraryCall() ? kLibraryLaunches : 1);
  work.productFlops *= op.kernel.kind == Kernel::Attention ? kAttentionGradientWork : parts;
  work.scalarFlops *= parts;
  return work;
}

OpCost costWithAllReduces(const OpFacts& op, const ir::Strategy& strategy, const KernelWork& work,
                          const Shape& statisticBytes, const CostModel& model) {
  OpCost cost{model.kernelSeconds(work)};
  for (int factor : op.normalized) llvm::append_range(cost.group, strategy[factor]);
  if (cost.group.empty()) return cost;
  // Each all-reduce ends a kernel, and the next one reads the operand again. But one of the loss's
  // numbers is a single logit, and its result is small.
  const size_t passes = statisticBytes.size() + 1;
  cost.seconds *= static_cast<double>(llvm::isa<ir::CrossEntropyOp>(op.op) ? passes / 2 : passes);
  const Shape local = op.rule.localSizes(model.mesh(), strategy);
  const int64_t rows =
      elementCount(ir::pick(local, ir::without(op.rule.operands[0], op.normalized)));
  for (int64_t bytes : statisticBytes) {
    cost.allReducedBytes.push_back(rows * bytes);
    cost.seconds += model.collectiveSeconds(ReshardKind::AllReduce, cost.group, rows * bytes);
  }
  return cost;
}

}  // namespace

OpCost costOf(const OpFacts& op, const ir::Strategy& strategy, const CostModel& model) {
  const Shape local = op.rule.localSizes(model.mesh(), strategy);
  OpCost cost = costWithAllReduces(op, strategy, workOf(op, local, model.cluster().isGpu()),
                                   op.kernel.statisticBytes, model);
  if (!cost.group.empty() && !llvm::isa<ir::CrossEntropyOp>(op.op)) {
    cost.scratchBytes = elementCount(ir::pick(local, op.rule.operands[0])) * byteWidth(DType::F32);
  }
  return cost;
}

OpCost gradientCostOf(const OpFacts& op, const ir::Strategy& strategy, const CostModel& model) {
  if (!op.gradient.exists()) return {};
  const Shape local = op.rule.localSizes(model.mesh(), strategy);
  return costWithAllReduces(op, strategy, gradientWorkOf(op, local, model.cluster().isGpu()),
                            op.gradient.statisticBytes, model);
}

}  // namespace partita::passes

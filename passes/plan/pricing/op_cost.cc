#include "passes/plan/pricing/op_cost.h"

#include <numeric>

#include "ir/dialect/generation.h"
#include "ir/ops/attention_factors.h"

namespace partita::passes {
namespace {

using Kernel = KernelFacts::Kind;

// The instructions that one element takes.
constexpr double kSimpleOperations = 1;
constexpr double kTranscendentalOperations = 12;  // A range reduction and a polynomial.
constexpr double kRowOperations = 6;              // Two statistics, and their use.
constexpr double kHashOperations = 60;            // Fitted to published runs.

double elementsOf(const Shape& local, const ir::Factors& factors) {
  double count = 1;
  for (int factor : factors) count *= static_cast<double>(local[factor]);
  return count;
}

int64_t countOf(const Shape& local, const ir::Factors& factors) {
  // A product of several factors need not be any tensor's size, and so may be too large.
  return static_cast<int64_t>(std::min(elementsOf(local, factors), 0x1p60));
}

double operationsOf(const OpFacts& op, const Shape& local) {
  if (llvm::isa<ir::SliceOp, ir::ReshapeOp>(op.op)) return 0;
  if (op.kernel.kind != Kernel::Rowwise) {
    auto map = llvm::dyn_cast<ir::ElementwiseOp>(op.op);
    const bool isTranscendental = map && map.getFunction() >= ir::Function::Exp &&
                                  map.getFunction() <= ir::Function::GeluTanh;
    return (isTranscendental ? kTranscendentalOperations : kSimpleOperations) *
           elementsOf(local, op.rule.result);
  }
  double each = llvm::isa<ir::DropoutOp>(op.op) ? kHashOperations : kRowOperations;
  if (llvm::isa<ir::SoftmaxOp, ir::CrossEntropyOp>(op.op)) each += kTranscendentalOperations;
  return each * elementsOf(local, op.rule.operands[0]);
}

KernelWork workOf(const OpFacts& op, const Shape& local) {
  const double results = elementsOf(local, op.rule.result);
  KernelWork work{.launches = static_cast<double>(op.kernel.launches),
                  .bytes = results * op.kernel.writtenBytes,
                  .operations = operationsOf(op, local)};
  for (auto [operand, factors] : llvm::enumerate(op.rule.operands)) {
    const bool isTable = op.kernel.kind == Kernel::Lookup && operand == 0;
    work.bytes += (isTable ? results : elementsOf(local, factors)) * op.kernel.readBytes[operand];
  }
  return work;
}

double upstreamBytesOf(const OpFacts& op, const Shape& local) {
  return elementsOf(local, op.rule.result) * static_cast<double>(op.gradient.upstreamBytes);
}

KernelWork gradientWorkOf(const OpFacts& op, const Shape& local) {
  const GradientFacts& gradient = op.gradient;
  const double upstream = upstreamBytesOf(op, local);
  KernelWork work{.bytes = gradient.readsResult ? upstream : 0};
  for (auto [operand, factors] : llvm::enumerate(op.rule.operands)) {
    const double elements = elementsOf(local, factors);
    work.bytes += elements * gradient.readBytes[operand];
    const bool isPassedOn =
        gradient.passesOn && op.rule.sizeOf(factors) == op.rule.sizeOf(op.rule.result);
    if (!gradient.gives(operand) || isPassedOn) continue;
    work.operations += operationsOf(op, local);
    if (op.kernel.readsUpstream) work.bytes += upstream;
    if (!op.kernel.storesGradient[operand]) continue;
    ++work.launches;
    work.bytes +=
        llvm::isa<ir::SliceOp>(op.op) ? upstream : elements * gradient.writtenBytes[operand];
  }
  return work;
}

// The rows that tensor cores need aligned are the sum's, and the result's unless they are padded.
int64_t alignmentOf(const OpFacts& dot, const Shape& local) {
  const ir::FactorRule& rule = dot.rule;
  const int64_t summed = countOf(local, rule.ofKind(ir::FactorKind::Reduced));
  if (dot.kernel.mayPadRows || rule.result.empty()) return summed;
  const int side = ir::has(rule.operands[1], rule.result.back()) ? 1 : 0;
  return std::gcd(summed,
                  countOf(local, ir::without(rule.operands[side], rule.operands[1 - side])));
}

// One of the three products that a dot and its gradients make of the same three tensors.
ProductWork productOf(const OpFacts& dot, const Shape& local, const ir::Factors& lhs,
                      const ir::Factors& rhs, const ir::Factors& result) {
  const ir::Factors both = ir::common(lhs, rhs);
  const auto written = static_cast<double>(dot.kernel.writtenBytes);
  // Only the dot's own result may be wider than its operands.
  const double bytes = dot.kernel.isHalf ? byteWidth(DType::F16) : written;
  return {.batch = countOf(local, ir::common(both, result)),
          .m = countOf(local, ir::without(lhs, rhs)),
          .n = countOf(local, ir::without(rhs, lhs)),
          .k = countOf(local, ir::without(both, result)),
          .isHalf = dot.kernel.isHalf,
          .readBytes = (elementsOf(local, lhs) + elementsOf(local, rhs)) * bytes,
          .writtenBytes = elementsOf(local, result) * (result == dot.rule.result ? written : bytes),
          .alignment = alignmentOf(dot, local)};
}

AttentionWork attentionOf(const OpFacts& op, const Shape& local) {
  const ir::AttentionFactors factors = ir::factorsOf(op.op);
  // Causality skips least for the device that has the last queries.
  const double queryShare =
      elementsOf(local, factors.queries) / elementsOf(op.rule.sizes, factors.queries);
  return {.heads = countOf(local, ir::joined(factors.shared, factors.groups)),
          .queries = countOf(local, factors.queries),
          .keys = countOf(local, factors.keys),
          .keyWidth = countOf(local, factors.keyWidth),
          .valueWidth = countOf(local, factors.valueWidth),
          .visibleShare = 1 - (1 - op.rule.productShare) * queryShare,
          .isHalf = op.kernel.isHalf,
          .bytes = workOf(op, local).bytes};
}

// A step that only decodes reads the listed share of each cache once. One kernel stores the new
// keys and values, and another attends.
KernelWork pagedWorkOf(const OpFacts& op, const Shape& local) {
  const ir::FactorRule& rule = op.rule;
  KernelWork work{.launches = 2, .bytes = workOf(op, local).bytes};
  for (const int cache : {ir::kKeyCache, ir::kValueCache}) {
    work.bytes -= (1 - rule.productShare) * elementsOf(local, rule.operands[cache]) *
                  op.kernel.readBytes[cache];
  }
  for (const ir::Factors& product : rule.products) {
    work.operations += rule.productShare * elementsOf(local, product);
  }
  return work;
}

double secondsOf(const OpFacts& op, const Shape& local, const CostModel& model) {
  const ir::FactorRule& rule = op.rule;
  if (llvm::isa<ir::PagedAttentionOp>(op.op)) return model.generatedSeconds(pagedWorkOf(op, local));
  if (op.kernel.kind == Kernel::Attention) return model.attentionSeconds(attentionOf(op, local));
  if (op.kernel.kind != Kernel::Product) return model.generatedSeconds(workOf(op, local));
  const double savedLaunch = op.kernel.launches == 0 ? model.productSeconds({.k = 0}) : 0;
  return model.productSeconds(
             productOf(op, local, rule.operands[0], rule.operands[1], rule.result)) -
         savedLaunch;
}

double gradientSecondsOf(const OpFacts& op, const Shape& local, const CostModel& model) {
  const ir::FactorRule& rule = op.rule;
  if (op.kernel.kind == Kernel::Attention) {
    return model.attentionGradientSeconds(attentionOf(op, local));
  }
  if (op.kernel.kind != Kernel::Product) return model.generatedSeconds(gradientWorkOf(op, local));
  double seconds = 0;
  for (const size_t operand : {0, 1}) {
    if (!op.gradient.gives(operand)) continue;
    seconds += model.productSeconds(
        productOf(op, local, rule.result, rule.operands[1 - operand], rule.operands[operand]));
  }
  return seconds;
}

OpCost costWithAllReduces(const OpFacts& op, const ir::Strategy& strategy, double seconds,
                          const Shape& statisticBytes, const CostModel& model) {
  OpCost cost{seconds};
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
  OpCost cost = costWithAllReduces(op, strategy, secondsOf(op, local, model),
                                   op.kernel.statisticBytes, model);
  if (!cost.group.empty() && !llvm::isa<ir::CrossEntropyOp>(op.op)) {
    cost.scratchBytes = elementCount(ir::pick(local, op.rule.operands[0])) * byteWidth(DType::F32);
  }
  return cost;
}

OpCost gradientCostOf(const OpFacts& op, const ir::Strategy& strategy, const CostModel& model) {
  if (!op.gradient.exists()) return {};
  const Shape local = op.rule.localSizes(model.mesh(), strategy);
  const double adding =
      model.kernelSeconds({.bytes = op.kernel.extraUpstreams * upstreamBytesOf(op, local)});
  return costWithAllReduces(op, strategy, adding + gradientSecondsOf(op, local, model),
                            op.gradient.statisticBytes, model);
}

}  // namespace partita::passes

#include "passes/plan/pricing/op_cost.h"

#include <cmath>
#include <numeric>

#include "backend/graph/expert_work.h"
#include "backend/graph/ring_work.h"
#include "base/program/library_memory.h"
#include "ir/dialect/fp8.h"
#include "ir/dialect/types.h"
#include "ir/ops/attention_factors.h"
#include "passes/plan/pricing/launch_cost.h"
#include "passes/plan/pricing/ring_cost.h"

namespace partita::passes {
namespace {

using Kind = backend::Work::Kind;

int64_t countOf(double count) {
  // A product of several factors need not be any tensor's size, and so may be too large.
  return static_cast<int64_t>(std::min(std::ceil(count), 0x1p60));
}

double elementsOf(const Shape& local, const ir::Factors& factors) {
  double count = 1;
  for (int factor : factors) count *= static_cast<double>(local[factor]);
  return count;
}

int64_t countOf(const Shape& local, const ir::Factors& factors) {
  return countOf(elementsOf(local, factors));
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

void sizeProduct(const OpFacts& dot, const ProductShape& shape, const Shape& local,
                 backend::Work& work) {
  const auto& [lhs, rhs, result, width, widensSum] = shape;
  const ir::Factors both = ir::common(lhs, rhs);
  work.batch = countOf(local, ir::common(both, result));
  work.m = countOf(local, ir::without(lhs, rhs));
  const double wider = widensSum ? 1 : width, deeper = width / wider;
  work.n = std::llround(wider * elementsOf(local, ir::without(rhs, lhs)));
  work.k = std::llround(deeper * static_cast<double>(countOf(local, ir::without(both, result))));
  work.alignment = alignmentOf(dot, local);
  work.isFp8 = ir::isFp8Product(dot.op) && work.batch == 1 && (work.n | work.k) % 16 == 0;
  work.writtenBytes *= wider;
  work.widensB = dot.kernel.narrowBytes > 0 && !work.isFp8;
  const auto each = static_cast<double>(byteWidth(operandTypeOf(work)));
  work.readBytes = wider * work.readBytes + deeper * elementsOf(local, lhs) * each +
                   width * elementsOf(local, rhs) * (work.widensB ? dot.kernel.narrowBytes : each);
}

bool isAttention(const TrialLaunch& launch) {
  return launch.kind == Kind::Attention || launch.kind == Kind::AttentionGradient;
}

void sizeAttention(const OpFacts& op, const ir::AttentionFactors& factors, const Shape& local,
                   backend::Work& work) {
  work.batch = countOf(local, ir::joined(factors.shared, factors.groups));
  work.m = countOf(local, factors.queries);
  work.n = countOf(local, factors.keys);
  work.k = countOf(local, factors.keyWidth);
  work.valueWidth = countOf(local, factors.valueWidth);
  const ir::AttentionTraits traits = ir::traitsOf(op.op);
  work.isPacked = traits.keyDocuments.has_value();
  work.drops = traits.dropout > 0;
  // Causality skips least for the device that has the last queries.
  work.visibleShare = 1 - (1 - op.rule.productShare) * elementsOf(local, factors.queries) /
                              elementsOf(op.rule.sizes, factors.queries);
}

// The shares of a device's pairs that are rows: at the assumed load, and under any routing.
struct RowShares {
  double assumed = 1, most = 1;
};

RowShares rowSharesOf(const OpFacts& op, const Shape& local) {
  if (!op.pairs) return {};
  Routing routing = op.pairs->routingAt(local);
  routing.tokens = 1;
  const auto pairs = static_cast<double>(routing.experts);
  return {routing.assumedRows(op.rule.sizeOf(op.pairs->experts)) / pairs,
          static_cast<double>(routing.mostRows()) / pairs};
}

backend::Work workOf(const TrialLaunch& launch, const Shape& local, double rowShare = 1) {
  return {.kind = launch.kind,
          .readBytes = launch.read.at(local, rowShare),
          .writtenBytes = launch.written.at(local, rowShare),
          .instructions = launch.instructions.at(local, rowShare),
          .isHalf = launch.isHalf};
}

backend::Work groupedWorkOf(const OpFacts& op, const TrialLaunch& launch, const Shape& local) {
  const GroupedShape& shape = *launch.grouped;
  const Routing routing = op.pairs->routingAt(local);
  const DType type = launch.isHalf ? DType::F16 : DType::F32;
  const bool takesCodes = ir::isFp8Product(op.op) && !shape.givesWeights;
  return backend::groupedWork({routing.assumedRows(op.rule.sizeOf(op.pairs->experts)),
                               routing.experts, countOf(local, shape.columns),
                               countOf(local, shape.depth), takesCodes ? DType::F8E4M3 : type,
                               shape.isWide ? DType::F32 : type, shape.givesWeights, false,
                               op.kernel.narrowBytes});
}

double secondsOf(const OpFacts& op, const TrialLaunch& launch, const Shape& local, double rowShare,
                 const CostModel& model) {
  if (launch.grouped) return passes::secondsOf(groupedWorkOf(op, launch, local), model);
  backend::Work work = workOf(launch, local, rowShare);
  if (launch.product) {
    sizeProduct(op, *launch.product, local, work);
    return passes::secondsOf(work, model) / launch.product->width;
  }
  if (launch.kind == Kind::Product) {
    work.batch = 1;
    work.m = countOf(launch.rows.at(local));
    work.n = launch.columns;
    work.k = launch.depth;
  }
  return passes::secondsOf(work, model);
}

// Without the times of its calls. `sizes` are cut down to those of one call.
RingWork ringWorkOf(const OpFacts& op, const ir::AttentionFactors& factors,
                    const ir::Strategy& strategy, const Mesh& mesh, Shape& sizes) {
  const ir::FactorRule& rule = op.rule;
  const int staying = rule.ring->staying, passed = rule.ring->passed;
  RingWork work{.schedule = ir::ringScheduleOf(op.op, rule, factors, mesh.size(strategy[passed])),
                .group = strategy[passed]};
  const RingSchedule& schedule = work.schedule;
  sizes[staying] = schedule.capacity(schedule.queries) / schedule.queries.unit;
  const size_t mask = ir::AttentionOp::kMask;
  if (rule.operands.size() > mask && !ir::common(rule.operands[mask], factors.queries).empty()) {
    sizes[passed] = rule.sizes[passed];
    work.bias = elementsOf(sizes, ir::joined(rule.operands[mask], factors.keys));
  }
  sizes[passed] = schedule.capacity(schedule.keys) / schedule.keys.unit;
  const double rows = elementsOf(sizes, factors.rows());
  const double keys = elementsOf(sizes, factors.shared) * elementsOf(sizes, factors.keys);
  work.queries = rows * elementsOf(sizes, factors.keyWidth);
  work.keys = keys * elementsOf(sizes, factors.keyWidth);
  work.values = keys * elementsOf(sizes, factors.valueWidth);
  work.results = rows * elementsOf(sizes, factors.valueWidth);
  return work;
}

// The launches of the fused kernels, each of which is a whole ring under a ring's strategy.
void addAttention(const OpFacts& op, const TrialPass& pass, const ir::Strategy& strategy,
                  Shape sizes, const CostModel& model, OpCost& cost) {
  const ir::AttentionFactors factors = ir::factorsOf(op.op);
  std::optional<RingWork> ring;
  if (op.rule.isRing(strategy)) ring = ringWorkOf(op, factors, strategy, model.mesh(), sizes);
  double scratchBytes = 0;
  for (const TrialLaunch& launch : llvm::make_filter_range(pass.launches, isAttention)) {
    backend::Work work = workOf(launch, sizes);
    sizeAttention(op, factors, sizes, work);
    const bool isGradient = launch.kind == Kind::AttentionGradient;
    if (isGradient && launch.isHalf && model.cluster().isGpu()) {
      cost.workspaceBytes = attentionGradientWorkspaceBytes(
          {work.batch, work.m, work.n, work.k, work.valueWidth}, /*isDeterministic=*/false);
    }
    if (!ring) {
      cost.seconds += passes::secondsOf(work, model);
      continue;
    }
    ring->isGradient = isGradient;
    ring->elementBytes = static_cast<double>(byteWidth(ir::dtypeOf(op.op->getResult(0))));
    work.visibleShare = op.rule.productShare;
    ring->diagonalSeconds = passes::secondsOf(work, model);
    backend::maskOffDiagonal(work, ring->schedule.window);
    ring->blockSeconds = passes::secondsOf(work, model);
    const RingCost some = costOf(*ring, model);
    cost.seconds += some.seconds;
    cost.group = ring->group;
    cost.passedBytes += countOf(some.sentBytes);
    cost.passingSeconds += some.sendingSeconds;
    scratchBytes = std::max(scratchBytes, some.scratchBytes);
  }
  if (ring) cost.scratchBytes.push_back(countOf(scratchBytes));
}

// One device never splits a row, so the trial step cannot show this. Each all-reduce ends a kernel,
// and the statistics that depend on each other need a walk of the operand each.
void addSplitRows(const OpFacts& op, Phase phase, const Shape& local, const CostModel& model,
                  OpCost& cost) {
  constexpr size_t kMostWalks = 2;
  const bool isForward = phase == Phase::Forward, isLoss = llvm::isa<ir::CrossEntropyOp>(op.op);
  const Shape& statistics = isForward ? op.kernel.statisticBytes : op.gradient.statisticBytes;
  if (statistics.empty()) return;
  const ir::Factors& operand = op.rule.operands[0];
  // A gradient walks its upstream too; but the loss's needs only one logit of each row.
  const size_t walks = std::min(statistics.size(), kMostWalks) * (isForward ? 1 : isLoss ? 0 : 2);
  const int64_t width = byteWidth(ir::dtypeOf(op.op->getOperand(0)));
  cost.splitSeconds = model.generatedSeconds(
      {static_cast<double>(statistics.size()),
       static_cast<double>(walks) * elementsOf(local, operand) * static_cast<double>(width)});
  const int64_t rows = countOf(local, ir::without(operand, op.normalized));
  for (int64_t bytes : statistics) {
    cost.allReducedBytes.push_back(rows * bytes);
    cost.scratchBytes.insert(cost.scratchBytes.end(), 2, rows * bytes);
    cost.splitSeconds += model.collectiveSeconds(ReshardKind::AllReduce, cost.group, rows * bytes);
  }
  if (!isLoss)
    cost.scratchBytes.push_back(ceilDiv(countOf(local, operand), op.chunks) *
                                byteWidth(DType::F32));
  cost.seconds += cost.splitSeconds;
}

// A row that ranks share has one scale. They agree on it, and then read the row again to round it.
double splitScaleSeconds(const OpFacts& product, Phase phase, const ir::Strategy& strategy,
                         const Shape& local, const CostModel& model) {
  const ir::FactorRule& rule = product.rule;
  const size_t weight = ir::fp8RolesOf(product.op)->front() == ir::Fp8Role::Weight ? 0 : 1;
  const ir::Factors& rounded = phase == Phase::Forward ? rule.operands[1 - weight] : rule.result;
  ir::Factors width = ir::common(rounded, rule.operands[weight]);
  if (product.pairs) width = ir::without(width, product.pairs->all());
  const Axes group = Layout{ir::pick(strategy, width)}.usedAxes();
  if (group.empty()) return 0;
  const double elements = elementsOf(local, rounded) * rowSharesOf(product, local).assumed;
  const int64_t rows = countOf(local, ir::without(rounded, width));
  return model.collectiveSeconds(ReshardKind::AllReduce, group, rows * byteWidth(DType::F32)) +
         model.generatedSeconds({1, 2 * elements * byteWidth(DType::BF16)});
}

}  // namespace

OpCost costOf(const OpFacts& op, const TrialOp& trial, Phase phase, const ir::Strategy& strategy,
              const CostModel& model) {
  const Shape local = op.rule.localSizes(model.mesh(), strategy);
  OpCost cost;
  const TrialPass& pass = trial.in(phase);
  const RowShares rows = rowSharesOf(op, local);
  for (const TrialLaunch& launch : pass.launches) {
    const double seconds =
        isAttention(launch) ? 0 : secondsOf(op, launch, local, rows.assumed, model);
    cost.seconds += seconds;
    if (launch.grouped && launch.grouped->givesWeights)
      cost.operandSeconds[ir::GroupedDotOp::kRhs] += seconds;
    if (phase != Phase::Backward || !launch.product) continue;
    for (const int side : {0, 1}) {
      if (launch.product->result == op.rule.operands[side]) cost.operandSeconds[side] += seconds;
    }
  }
  if (ir::isFp8Product(op.op)) cost.seconds += splitScaleSeconds(op, phase, strategy, local, model);
  for (const Scaled& bytes : pass.scratch)
    cost.scratchBytes.push_back(ceilDiv(countOf(bytes.at(local, rows.most)), op.chunks));
  if (op.chunks > 1) {
    const int64_t launches = (op.chunks - 1) * std::ssize(pass.launches);
    cost.seconds += model.generatedSeconds({.launches = static_cast<double>(launches)});
  }
  for (int factor : op.normalized) llvm::append_range(cost.group, strategy[factor]);
  if (!cost.group.empty()) addSplitRows(op, phase, local, model, cost);
  if (llvm::any_of(pass.launches, isAttention))
    addAttention(op, pass, strategy, local, model, cost);
  return cost;
}

int firstGroupedDotOf(const GraphFacts& graph) {
  if (graph.expertLayers.empty()) return -1;
  const auto op = llvm::find_if(graph.ops, std::mem_fn(&OpFacts::isGroupedDot));
  return op == graph.ops.end() ? -1 : static_cast<int>(op - graph.ops.begin());
}

int64_t groupBytesOf(const OpFacts& product, const ir::Strategy& strategy, bool isPipelined,
                     const CostModel& model) {
  const Mesh& mesh = model.mesh();
  const int64_t ways =
      mesh.size(product.rule.operandLayout(ir::GroupedDotOp::kRhs, strategy).usedAxes());
  const int64_t experts = mesh.size(Layout{ir::pick(strategy, product.pairs->experts)}.usedAxes());
  const bool isWholeJob = !isPipelined && ways == mesh.deviceCount();
  if (!model.cluster().isGpu() || ways == 1 || isWholeJob) return 0;
  // Those that exchange tokens and those that hold copies of the weights. Where both the experts
  // and their width are split, each of the two has its own as well.
  const int64_t groups = experts > 1 && experts < ways ? 4 : 2;
  return ncclBufferBytes(1 + groups) - ncclBufferBytes(1);
}

}  // namespace partita::passes

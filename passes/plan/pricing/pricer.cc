#include "passes/plan/pricing/pricer.h"

#include <cmath>

namespace partita::passes {
namespace {

using LayoutId = Catalog::LayoutId;

// In training, brief buffers lie among saved ones and leave wider gaps, and some kernels have
// scratch. This keeps the estimate above the buffer plan.
constexpr int64_t kBriefBytesPerGap = 4;

// Buffers that come and go lose a little to padded rows and to the gaps between them.
int64_t roomFor(int64_t bytes, bool isLasting = false) {
  constexpr int64_t kBytesPerLostByte = 64;
  return roundUp(bytes + (isLasting ? 0 : bytes / kBytesPerLostByte), kBufferAlignment);
}

solver::Cost costFor(double seconds) { return std::round(seconds * kCostsPerSecond); }

uint64_t keyOf(const OpFacts& op, int id, bool flag) {
  return static_cast<uint64_t>(op.type) << 33 | static_cast<uint64_t>(id) << 1 | (flag ? 1 : 0);
}

}  // namespace

Catalog::ListId Pricer::layoutsAt(const Place& place, const SearchSpace& space) {
  if (place.kind == Place::Kind::Held) return space.values[place.index];
  if (place.kind == Place::Kind::Optimizer) return space.optimizers[place.index];
  const OpFacts& op = graph_.ops[place.index];
  const Catalog::ListId strategies = space.ops[place.index];
  switch (place.kind) {
    case Place::Kind::Made:
      return catalog_.resultLayouts(op, strategies);
    case Place::Kind::Result:
      return catalog_.reducedResultLayouts(op, strategies);
    case Place::Kind::Read:
      return catalog_.operandLayouts(op, place.operand, strategies);
    default:
      return catalog_.gradientLayouts(op, place.operand, strategies);
  }
}

bool Pricer::gathers(const ValueFacts& value, LayoutId from, LayoutId to) const {
  return model_.localElements(catalog_.layout(to), value.shape) >
         model_.localElements(catalog_.layout(from), value.shape);
}

Amount Pricer::amountOf(const Step& step, const ValueFacts& value, const Charge& charge,
                        const Ends& ends, StepFilter isUnpaid) {
  if (ends.place == ends.twin) return {};
  if (ends.held != Ends::kNone &&
      gathers(value, ends.held, ends.place) != (charge.when == Charge::When::IfGathered)) {
    return {};
  }
  Amount amount;
  if (charge.isMove()) {
    amount = moveAmount(value, charge, ends, isUnpaid);
  } else {
    const int64_t bytes =
        model_.localElements(catalog_.layout(ends.place), value.shape) * charge.elementBytes;
    if (charge.kind == Charge::Kind::Buffer) {
      const bool isBrief = step.job && charge.holding == Charge::Holding::Passing;
      return {0, roomFor(bytes + (isBrief ? bytes / kBriefBytesPerGap : 0),
                         charge.isLasting(step.moments))};
    }
    amount.cost =
        costFor(charge.isBetweenStages()
                    ? model_.slowestSendSeconds(bytes)
                    : model_.kernelSeconds({.launches = 1, .bytes = static_cast<double>(bytes)}));
  }
  amount.cost *= static_cast<double>(step.timesOf(charge.phase));
  return amount;
}

Amount Pricer::moveAmount(const ValueFacts& value, const Charge& charge, const Ends& ends,
                          StepFilter isUnpaid) {
  const llvm::ArrayRef<Catalog::StepId> steps = charge.kind == Charge::Kind::Send
                                                    ? catalog_.route(ends.place, ends.other)
                                                    : catalog_.route(ends.other, ends.place);
  Amount amount;
  for (const Catalog::StepId& step : steps) {
    const StepCost& cost =
        catalog_.costOf(step, model_, value.shape, charge.elementBytes, charge.cover > 0);
    amount.bytes += roomFor(cost.stagingBytes);
    if (charge.keeps != Charge::Keeps::Between || &step != &steps.back()) {
      amount.bytes +=
          roomFor(charge.keeps == Charge::Keeps::Sources ? cost.fromBytes : cost.toBytes);
    }
    if (isUnpaid) {
      amount.cost += isUnpaid(catalog_.step(step), cost) ? costFor(cost.seconds) : 0;
    } else {
      amount.cost += std::ceil(costFor(cost.seconds) / static_cast<double>(charge.sharers));
    }
  }
  if (charge.cover == 0 || amount.cost == 0) return amount;
  const double window =
      charge.cover * opCost(charge.place.index, ends.strategy, charge.phase).seconds;
  amount.cost = costFor(model_.exposedSeconds(amount.cost / kCostsPerSecond, window));
  return amount;
}

Amount Pricer::amountOf(const Step& step, int op, LayoutId strategy, Phase phase) {
  const OpCost& cost = opCost(op, strategy, phase);
  double seconds = cost.seconds;
  if (phase == Phase::Backward && step.isRecomputed[op])
    seconds += opCost(op, strategy, Phase::Forward).seconds;
  return {costFor(seconds) * static_cast<double>(step.timesOf(phase)), roomFor(cost.scratchBytes)};
}

solver::Cost Pricer::leastKernelCost(int op, Catalog::ListId strategies, Phase phase) {
  const auto [known, isNew] = leastKernelCosts_.try_emplace(
      keyOf(graph_.ops[op], strategies, phase == Phase::Forward), solver::kInfinite);
  if (!isNew) return known->second;
  for (LayoutId strategy : catalog_.list(strategies)) {
    known->second =
        std::min(known->second, std::floor(opCost(op, strategy, phase).seconds * kCostsPerSecond));
  }
  return known->second;
}

const OpCost& Pricer::opCost(int index, LayoutId strategy, Phase phase) {
  const OpFacts& op = graph_.ops[index];
  const auto [known, isNew] = opCosts_.try_emplace(keyOf(op, strategy, phase == Phase::Forward));
  const ir::Strategy& axes = catalog_.layout(strategy).dims;
  if (isNew)
    known->second =
        phase == Phase::Forward ? costOf(op, axes, model_) : gradientCostOf(op, axes, model_);
  return known->second;
}

}  // namespace partita::passes

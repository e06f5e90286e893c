#include "passes/plan/pricing/pricer.h"

#include <cmath>

#include "backend/graph/padding.h"
#include "passes/plan/pricing/parts_beside.h"
#include "passes/plan/pricing/pipeline_charges.h"

namespace partita::passes {
namespace {

using LayoutId = Catalog::LayoutId;

int64_t roomFor(int64_t bytes) { return roundUp(bytes, kBufferAlignment); }

solver::Cost costFor(double seconds) { return std::round(seconds * kCostsPerSecond); }

uint64_t keyOf(const TrialOp& op, int id, bool flag) {
  return static_cast<uint64_t>(op.form) << 33 | static_cast<uint64_t>(id) << 1 | (flag ? 1 : 0);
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

int64_t Pricer::storedElements(const ValueFacts& value, const Layout& layout) const {
  if (!value.routed) return model_.localElements(layout, value.shape);
  return value.storedElementsAt(largestLocalShape(model_.mesh(), layout, value.shape));
}

Amount Pricer::amountOf(const StepCharges& step, const ValueFacts& value, const Charge& charge,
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
        bytesFor(ceilDiv(paddedElements(value, charge, ends.place), charge.sharers),
                 value.bytesInPlaceOf(charge.elementBytes));
    if (charge.kind == Charge::Kind::Buffer || bytes == 0) return {0, roomFor(bytes)};
    amount.cost = costFor(charge.isBetweenStages()
                              ? model_.slowestSendSeconds(bytes)
                              : model_.generatedSeconds({.launches = charge.launches,
                                                         .bytes = static_cast<double>(bytes)}));
  }
  amount.cost *= static_cast<double>(step.timesOf(charge.phase));
  return amount;
}

int64_t Pricer::paddedElements(const ValueFacts& value, const Charge& buffer, LayoutId id) const {
  const Layout& layout = catalog_.layout(id);
  const int64_t elements = storedElements(value, layout);
  const int64_t unpadded = buffer.padding == Charge::Padding::CopyOfPadded ? 0 : elements;
  if (buffer.padding == Charge::Padding::None || !model_.cluster().isGpu() ||
      value.shape.size() < 2 || value.routed)
    return unpadded;
  const int64_t slices = model_.mesh().size(layout.dims.back());
  const int64_t row = ceilDiv(value.shape.back(), slices), pitch = backend::paddedPitch(row);
  const bool isAligned =
      value.shape.back() % (slices * backend::rowAlignment(value.elementBytes)) == 0;
  return isAligned || pitch == 0 ? unpadded : elements / row * pitch;
}

Amount Pricer::spreadingAmount(const ValueFacts& value, const Charge& move,
                               const Ends& ends) const {
  Amount amount;
  for (const LayoutId id : {ends.place, ends.other}) {
    const Layout& layout = catalog_.layout(id);
    const int64_t rows = storedElements(value, layout) * move.elementBytes;
    const int64_t whole = model_.localElements(layout, value.shape) * move.elementBytes;
    amount.cost += costFor(model_.generatedSeconds({1, static_cast<double>(whole + rows)}));
    amount.bytes += roomFor(whole);
  }
  return amount;
}

Amount Pricer::moveAmount(const ValueFacts& value, const Charge& charge, const Ends& ends,
                          StepFilter isUnpaid) {
  const llvm::ArrayRef<Catalog::StepId> route = charge.kind == Charge::Kind::Send
                                                    ? catalog_.route(ends.place, ends.other)
                                                    : catalog_.route(ends.other, ends.place);
  Amount amount = value.routed && !route.empty() ? spreadingAmount(value, charge, ends) : Amount();
  const auto pay = [&](double seconds) {
    amount.cost += std::ceil(costFor(seconds) / static_cast<double>(isUnpaid ? 1 : charge.sharers));
  };
  std::optional<int64_t> sentBytes;
  int64_t arrivedBytes = 0;
  for (const Catalog::StepId& id : route) {
    const bool isSlice = catalog_.step(id).step.kind == ReshardKind::Slice;
    const StepCost& cost = catalog_.costOf(
        id, model_, value.shape, value.bytesInPlaceOf(charge.elementBytes), charge.overlap.share);
    arrivedBytes = cost.toBytes;
    if (isSlice && charge.slicesInPlace && &id == &route.back()) break;
    amount.bytes += roomFor(cost.stagingBytes);
    if (charge.keeps != Charge::Keeps::Between || &id != &route.back()) {
      amount.bytes +=
          roomFor(charge.keeps == Charge::Keeps::Sources ? cost.fromBytes : cost.toBytes);
    }
    if (isUnpaid && !isUnpaid(catalog_.step(id), cost)) continue;
    const double seconds =
        charge.beside
            ? secondsBeside(value, charge, id, cost, &id == &route.front(), &id == &route.back())
            : cost.seconds;
    pay(seconds);
    // Parts that are also put in their places wait packed meanwhile.
    if (seconds != cost.seconds && cost.toBytes > cost.fromBytes &&
        charge.beside->reader.needsWhole)
      amount.bytes += roomFor(cost.toBytes);
    if (!isSlice && !sentBytes) sentBytes = cost.fromBytes;
  }
  if (sentBytes && charge.unfusing != Unfusing()) {
    const auto& [launches, before, after] = charge.unfusing;
    const auto bytes = static_cast<double>(std::max(before, 0) * *sentBytes + after * arrivedBytes);
    // A product that loses its residual is spared a pass.
    const auto spared = static_cast<double>(std::max(-before, 0) * *sentBytes);
    pay(model_.generatedSeconds({static_cast<double>(launches), bytes}) -
        spared / model_.cluster().memoryBytesPerSecond);
    amount.cost = std::max<solver::Cost>(amount.cost, 0);
  }
  if (charge.overlap.share == 0 || amount.cost == 0) return amount;
  const double fixed = charge.overlap.fixedShare;
  const double window = charge.overlap.windowSeconds *
                        (fixed + (1 - fixed) / static_cast<double>(model_.mesh().deviceCount()));
  amount.cost = costFor(model_.exposedSeconds(amount.cost / kCostsPerSecond, window));
  return amount;
}

double Pricer::secondsBeside(const ValueFacts& value, const Charge& move, Catalog::StepId step,
                             const StepCost& cost, bool isFirst, bool isLast) {
  const RouteStep& route = catalog_.step(step);
  const ReshardKind kind = route.step.kind;
  const bool isSum = kind == ReshardKind::AllReduce || kind == ReshardKind::ReduceScatter;
  const bool hasProduct =
      isSum ? isFirst && move.beside->maker.width > 0
            : kind == ReshardKind::AllGather && isLast && move.beside->reader.width > 0;
  if (!hasProduct) return cost.seconds;
  const auto [known, isNew] = secondsBeside_.try_emplace({move.form, step});
  if (isNew) known->second = exposedSecondsOf(*move.beside, value.shape, route, cost, model_);
  return known->second;
}

Amount Pricer::amountOf(const StepCharges& step, int op, LayoutId strategy, Phase phase) {
  const OpCost& cost = opCost(step, op, strategy, phase);
  double seconds = cost.seconds;
  if (phase == Phase::Backward && step.isRecomputed[op])
    seconds += opCost(step, op, strategy, Phase::Forward).splitSeconds;
  Amount amount{costFor(seconds) * static_cast<double>(step.timesOf(phase))};
  for (int64_t bytes : cost.scratchBytes) amount.bytes += roomFor(bytes);
  return amount;
}

solver::Cost Pricer::putOffCost(const StepCharges& step, int op, LayoutId strategy) {
  const std::optional<int> side = step.isPipelined ? putOffOperandOf(graph_, op) : std::nullopt;
  if (!side) return 0;
  return costFor(opCost(step, op, strategy, Phase::Backward).operandSeconds[*side]) *
         static_cast<double>(step.microbatches);
}

solver::Cost Pricer::leastKernelCost(const StepCharges& step, int op, Catalog::ListId strategies,
                                     Phase phase) {
  const auto [known, isNew] = leastKernelCosts_.try_emplace(
      keyOf(*step.trial[op], strategies, phase == Phase::Forward), solver::kInfinite);
  if (!isNew) return known->second;
  for (LayoutId strategy : catalog_.list(strategies)) {
    known->second = std::min(
        known->second, std::floor(opCost(step, op, strategy, phase).seconds * kCostsPerSecond));
  }
  return known->second;
}

const OpCost& Pricer::opCost(const StepCharges& step, int op, LayoutId strategy, Phase phase) {
  const TrialOp& trial = *step.trial[op];
  const auto [known, isNew] = opCosts_.try_emplace(keyOf(trial, strategy, phase == Phase::Forward));
  if (isNew)
    known->second = costOf(graph_.ops[op], trial, phase, catalog_.layout(strategy).dims, model_);
  return known->second;
}

}  // namespace partita::passes

#include "passes/plan/pricing/memory_floor.h"

#include "passes/plan/constraints/zero.h"
#include "passes/plan/pricing/pipeline_charges.h"

namespace partita::passes {
namespace {

bool liesAsRead(const StepCharges& step, const ValueFacts& value, const Place& place) {
  if (!value.mainUse) return false;
  if (place.isOfOp()) return place.index == value.mainUse->op;
  return *step.job->zero < (place.kind == Place::Kind::Held ? kLastZeroStage : 1);
}

}  // namespace

MemoryFloor::MemoryFloor(const GraphFacts& graph, const StepCharges& step, int64_t devices) {
  std::map<std::pair<int, Charge::Holding>, size_t> places;
  for (auto [index, value, charges] : llvm::enumerate(graph.values, step.charges)) {
    for (const Charge& charge : charges) {
      const bool isCertain =
          charge.kind == Charge::Kind::Buffer && !charge.twin && charge.sharers == 1 &&
          charge.padding != Charge::Padding::CopyOfPadded && charge.when == Charge::When::Always;
      const bool isLive = charge.begin < step.turn() && charge.end >= step.turn();
      if (!isCertain || !(isLive || isInSlot(step, charge))) continue;
      const auto [place, isNew] = places.try_emplace({charge.part, charge.holding}, heaps_.size());
      if (isNew) heaps_.push_back({charge.part, charge.holding});
      Heap& heap = heaps_[place->second];
      if (liesAsRead(step, value, charge.place)) {
        heap.asRead.emplace_back(index, value.bytesInPlaceOf(charge.elementBytes));
      } else {
        heap.bytes += bytesFor(value.storedElementsAt(value.shape) / devices,
                               value.bytesInPlaceOf(charge.elementBytes));
      }
    }
  }
}

Shape MemoryFloor::leastReadElements(Pricer& pricer, const SearchSpace& space) {
  const Catalog& catalog = pricer.catalog();
  Shape elements;
  for (const ValueFacts& value : pricer.graph().values) {
    int64_t& least = elements.emplace_back(std::numeric_limits<int64_t>::max());
    if (!value.mainUse) continue;
    for (Catalog::LayoutId id : catalog.list(pricer.layoutsAt(readOf(*value.mainUse), space)))
      least = std::min(least, pricer.model().localElements(catalog.layout(id), value.shape));
  }
  return elements;
}

std::vector<MemoryFloor::Fullest> MemoryFloor::peaksWith(
    const Shape& readElements, const std::vector<StageLoads>& loads) const {
  Shape totals;
  for (const Heap& heap : heaps_) {
    int64_t& total = totals.emplace_back(heap.bytes);
    for (auto [value, bytes] : heap.asRead) total += bytesFor(readElements[value], bytes);
  }
  std::vector<Fullest> peaks;
  for (const StageLoads& some : loads) {
    Fullest& peak = peaks.emplace_back();
    for (int stage : some.fullStages()) {
      Fullest held{.stage = stage};
      for (auto [heap, total] : llvm::zip(heaps_, totals)) {
        const int64_t bytes = some.stages()[stage].countOf(heap.part, heap.holding) * total;
        held.bytes += bytes;
        if (heap.holding != Charge::Holding::Kept) held.unkept += bytes;
      }
      if (held.bytes > peak.bytes) peak = held;
    }
  }
  return peaks;
}

}  // namespace partita::passes

#include "passes/plan/pricing/stage_loads.h"

#include <numeric>

#include "strategy/cost/cost_model.h"

namespace partita::passes {
namespace {

using Holding = Charge::Holding;
using Work = StageLoads::Work;

Shape& countsOf(StageLoads::Memory& memory, Holding holding) {
  return memory.counts[static_cast<int>(holding)];
}

template <class T>
std::vector<T> withoutRepeats(std::vector<T> items) {
  llvm::sort(items);
  items.erase(llvm::unique(items), items.end());
  return items;
}

Work sparse(const Shape& counts) {
  Work work;
  for (auto [part, count] : llvm::enumerate(counts)) {
    if (count > 0) work.emplace_back(part, count);
  }
  return work;
}

double costOf(const Work& work, const ByPart& costs, Phase phase) {
  double cost = 0;
  for (auto [part, count] : work) cost += static_cast<double>(count) * costs.at(part, phase);
  return cost;
}

const Work& dearestOf(const std::vector<Work>& works, const ByPart& costs, Phase phase) {
  return *std::ranges::max_element(works, {},
                                   [&](const Work& work) { return costOf(work, costs, phase); });
}

void add(const Work& work, Phase phase, ByPart& weights) {
  for (auto [part, count] : work) weights.at(part, phase) += static_cast<double>(count);
}

}  // namespace

double ByPart::dot(const ByPart& other) const {
  return std::inner_product(numbers_.begin(), numbers_.end(), other.numbers_.begin(), 0.0);
}

void ByPart::moveHalfwayTo(const ByPart& other) {
  for (auto [mine, theirs] : llvm::zip(numbers_, other.numbers_)) mine = (mine + theirs) / 2;
}

StageLoads::StageLoads(const std::vector<Part>& parts, Cut cut, const Pipeline& pipeline,
                       const std::vector<ChunkSlots>& slots, double unevenness)
    : cut_(std::move(cut)),
      pipeline_(pipeline),
      unevenness_(unevenness),
      totals_(parts.size()),
      rounds_(pipeline.virtualStages),
      memories_(pipeline.stages) {
  for (Memory& memory : memories_) memory.counts.fill(Shape(parts.size()));
  std::vector<Shape> counts(pipeline.chunks(), Shape(parts.size()));
  for (auto [index, part] : llvm::enumerate(parts)) {
    for (const UnitSet& member : part.members) addMember(index, part.kind, member, counts);
  }
  for (int64_t chunk = 0; chunk < pipeline.chunks(); ++chunk) {
    chunks_.push_back(sparse(counts[chunk]));
    rounds_[chunk / pipeline.stages].push_back(chunks_.back());
    Memory& memory = memories_[pipeline.stageOf(chunk)];
    for (auto [part, count] : chunks_.back()) {
      totals_[part] += count;
      countsOf(memory, Holding::Passing)[part] = 1;
      if (pipeline.stages == 1) countsOf(memory, Holding::Earlier)[part] = count - 1;
      countsOf(memory, Holding::Saved)[part] += count * slots[chunk].activations;
      countsOf(memory, Holding::Returned)[part] += count * slots[chunk].gradients;
    }
  }
  for (std::vector<Work>& round : rounds_) round = withoutRepeats(std::move(round));
  for (Memory& memory : memories_) updates_.push_back(sparse(countsOf(memory, Holding::Kept)));
  updates_ = withoutRepeats(std::move(updates_));
  findFullStages();
}

Shape StageLoads::chunksOf(const UnitSet& units) const {
  return withoutRepeats(ir::pick(cut_, units));
}

Shape StageLoads::stagesOf(const UnitSet& units) const {
  Shape stages = chunksOf(units);
  for (int64_t& chunk : stages) chunk = pipeline_.stageOf(chunk);
  return withoutRepeats(std::move(stages));
}

void StageLoads::addMember(int part, Part::Kind kind, const UnitSet& units,
                           std::vector<Shape>& counts) {
  using enum Part::Kind;
  const auto keep = [&](int64_t stage) -> int64_t& {
    return countsOf(memories_[stage], Holding::Kept)[part];
  };
  if (kind == Resident) {
    for (int64_t chunk : chunksOf(units)) ++counts[chunk][part];
    for (int64_t stage : stagesOf(units)) ++keep(stage);
  } else if (kind == Tied) {
    const Shape stages = stagesOf(units);
    for (int64_t stage : stages) keep(stage) += sendsInStageSum(std::ssize(stages));
  } else {
    const int64_t last = cut_[units.back()] - (kind == Arriving ? 0 : 1);
    for (int64_t chunk = cut_[units.front()] + (kind == Leaving ? 0 : 1); chunk <= last; ++chunk) {
      ++counts[chunk][part];
      ++keep(pipeline_.stageOf(chunk));
    }
  }
}

void StageLoads::findFullStages() {
  const auto holdsAllOf = [&](int stage, int other) {
    return llvm::all_of(llvm::seq(Charge::kHoldings), [&](int holding) {
      return std::ranges::equal(memories_[stage].counts[holding], memories_[other].counts[holding],
                                std::greater_equal());
    });
  };
  for (int stage = 0; stage < pipeline_.stages; ++stage) {
    if (llvm::any_of(fullStages_, [&](int full) { return holdsAllOf(full, stage); })) continue;
    std::erase_if(fullStages_, [&](int full) { return holdsAllOf(stage, full); });
    fullStages_.push_back(stage);
  }
}

ByPart StageLoads::busyWeightsAt(const ByPart& costs) const {
  ByPart weights(totals_.size());
  for (const std::vector<Work>& round : rounds_)
    add(dearestOf(round, costs, Phase::Forward), Phase::Forward, weights);
  add(dearestOf(updates_, costs, Phase::Update), Phase::Update, weights);
  return weights;
}

// Every microbatch waits for the slowest chunk of each round. The other chunks show only as the
// pipeline fills and drains, for one microbatch and one round's worth.
ByPart StageLoads::weightsAt(const ByPart& costs) const {
  auto turns = static_cast<double>(pipeline_.microbatches * pipeline_.virtualStages);
  ByPart weights(totals_.size());
  if (pipeline_.microbatches >= pipeline_.stages) {
    weights = busyWeightsAt(costs);
  } else {
    // Too few to fill a round: they go through all the chunks in single file.
    turns = static_cast<double>(pipeline_.microbatches);
    add(dearestOf(chunks_, costs, Phase::Forward), Phase::Forward, weights);
    add(dearestOf(updates_, costs, Phase::Update), Phase::Update, weights);
  }
  for (auto [part, total] : llvm::enumerate(totals_)) {
    double& weight = weights.at(part, Phase::Forward);
    weight = unevenness_ * (weight + (static_cast<double>(total) - weight) / turns);
  }
  return weights;
}

}  // namespace partita::passes

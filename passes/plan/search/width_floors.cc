#include "passes/plan/search/width_floors.h"

#include <cmath>
#include <numeric>

#include "passes/plan/constraints/zero.h"
#include "passes/plan/search/setting.h"
#include "strategy/plan/mesh.h"

namespace partita::passes {
namespace {

// Each device gets a multiple of this many rows, which fill any kernel's tiles.
constexpr int64_t kTileRows = 128;
// Leaves room for the bytes of an element, and for sums of such tensors.
constexpr double kMostElements = 0x1p54;
// A slice can come out a little cheaper than its share, as where causality skips finer tiles.
constexpr double kSureShare = 0.999;
// A product of very few rows leaves less of the GPU idle.
constexpr double kSureStart = 0.95;
// Of all the weights' elements. A table of positions is less.
constexpr double kNegligibleShare = 0.001;

// The fewest microbatches whose step has the same charges.
Pipeline pricedFor(const Pipeline& pipeline) {
  return {.stages = pipeline.stages,
          .microbatches = pipeline.stages == 1 && pipeline.microbatches > 1 ? 2 : 1};
}

// To a weight, a split of the sequence is like one of the batch only if all its readers have the
// sequence and it has not.
std::vector<CostFloor::Growth> sureGrowthsOf(const GraphFacts& graph, int64_t devices) {
  std::vector<CostFloor::Growth> growths = CostFloor::growthsOf(graph);
  if (devices == 1 || sequenceLengthOf(graph) == 1) return growths;
  const Mesh mesh{{primeFactorsOf(devices).back()}};
  const std::vector<ir::Strategy> split = strategiesFor({.sequence = mesh.allAxes()}, graph, mesh);
  for (auto [value, growth] : llvm::zip(graph.values, growths)) {
    if (growth != CostFloor::Growth::WithMicrobatches) continue;
    for (const auto [op, operand] : value.uses) {
      if (Layout{split[op]}.usedAxes().empty() ||
          !graph.ops[op].rule.operandLayout(operand, split[op]).usedAxes().empty())
        growth = CostFloor::Growth::Unknown;
    }
  }
  return growths;
}

bool areMostlySure(const GraphFacts& graph, const std::vector<CostFloor::Growth>& growths) {
  double all = 0, unsure = 0;
  for (auto [value, growth] : llvm::zip(graph.values, growths)) {
    if (growth == CostFloor::Growth::WithRows || value.uses.empty()) continue;
    const double elements = static_cast<double>(elementCount(value.shape)) *
                            static_cast<double>(graph.parts[value.parts.home].members.size());
    all += elements;
    if (growth == CostFloor::Growth::Unknown) unsure += elements;
  }
  return unsure <= kNegligibleShare * all;
}

// A large product's time is a line in its rows, and no smaller one falls far below that line. This
// makes the line's start a charge of the product's weight. `doubled` has the kernels' terms for
// twice the rows, and `tables` takes the new ones.
void separateFixedCosts(const GraphFacts& graph, const PricedSpace& doubled, PricedSpace& rough,
                        std::deque<PricedTable>& tables) {
  std::vector<int> weights(rough.choiceCounts.size(), -1);
  for (auto [op, node] : llvm::zip(graph.ops, rough.opNodes)) {
    for (int value : op.operands) {
      if ((op.kernel.kind == ir::KernelKind::Product || op.isGroupedDot()) &&
          value != kMadeInPlace && graph.values[value].kind == ValueFacts::Kind::Parameter)
        weights[node] = value;
    }
  }
  for (auto [index, larger] : llvm::enumerate(doubled.terms)) {
    if (weights[larger.first] < 0 || !larger.table->hasCosts) continue;
    PricedTerm fixed = rough.terms[index];
    PricedTable& growing = tables.emplace_back(*fixed.table);
    PricedTable& start = tables.emplace_back(PricedTable{.hasCosts = true});
    for (auto [own, twice] : llvm::zip(growing.entries.costs, larger.table->entries.costs)) {
      const solver::Cost part = std::clamp(2 * own - twice, 0.0, own);
      start.entries.costs.push_back(kSureStart * part);
      own -= part;
    }
    rough.terms[index].table = &growing;
    fixed.table = &start;
    fixed.value = weights[larger.first];
    rough.terms.push_back(fixed);
  }
}

}  // namespace

bool WidthFloors::prepare() {
  const GraphFacts& graph = context_.model().folding(context_.choices().grain).graph;
  if (graph.rows == 0 || graph.batch.size() != 1) return false;
  const auto overflows = [&](const ValueFacts& value) {
    return static_cast<double>(elementCount(value.shape)) * static_cast<double>(largeRows_) >
           kMostElements * static_cast<double>(graph.rows);
  };
  largeRows_ = roundUp(graph.rows, context_.request().devices) * kTileRows;
  // A long sequence fills the tiles by itself.
  if (llvm::any_of(graph.values, overflows))
    largeRows_ /= std::gcd(kTileRows, sequenceLengthOf(graph));
  if (llvm::any_of(graph.values, overflows)) return false;
  large_ = graph;
  resizeClass(large_, graph.batch.front(), largeRows_);
  doubled_ = graph;
  resizeClass(doubled_, graph.batch.front(), 2 * largeRows_);
  growths_ = sureGrowthsOf(large_, context_.request().devices);
  prefersRows_ = areMostlySure(graph, growths_);
  for (const OpFacts& op : graph.ops) {
    if (!op.pairs) continue;
    const Routing routing = op.pairs->routingAt(op.rule.sizes);
    const double rows =
        static_cast<double>(routing.mostRows()) / static_cast<double>(routing.experts);
    expertRows_ = std::min(expertRows_.value_or(rows), rows);
  }
  return true;
}

bool WidthFloors::exist() {
  if (!exist_) exist_ = prepare();
  return *exist_;
}

bool WidthFloors::isOutdone(const Pipeline& pipeline, const Grouping& grouping) const {
  const Mesh& mesh = context_.catalogFor(pipeline.stages).mesh();
  const int64_t rows = context_.model().whole().rows / pipeline.microbatches;
  const int64_t slices = mesh.size(grouping.batch);
  return prefersRows_ && llvm::any_of(grouping.sequence, [&](int axis) {
           return ceilDiv(rows, slices) % mesh.sizes[axis] == 0 &&
                  slices * mesh.sizes[axis] <= rows;
         });
}

WidthFloors::Stage& WidthFloors::stageFor(const Pipeline& priced) {
  const std::scoped_lock lock(mutex_);
  const std::pair name(priced.stages, priced.microbatches);
  if (const auto known = stages_.find(name); known != stages_.end()) return known->second;
  const CostModel model = context_.costModelFor(priced.stages);
  Catalog& catalog = context_.catalogFor(priced.stages);
  return stages_
      .try_emplace(name, Stage{decide(large_, context_, priced.stages),
                               Pricer(large_, model, catalog), Pricer(doubled_, model, catalog)})
      .first->second;
}

const WidthFloors::Steps& WidthFloors::stepsFor(const Pipeline& priced,
                                                const std::optional<TrainingJob>& job) {
  const std::scoped_lock lock(mutex_);
  const auto [known, isNew] =
      steps_.try_emplace({priced.microbatches, priced.stages > 1, job ? *job->zero : 0,
                          job ? *job->recompute : Recompute::None});
  if (isNew) {
    auto& [whole, kernels] = known->second;
    kernels = whole = context_.stepFor(large_, priced, job);
    kernels.charges.clear();
  }
  return known->second;
}

const CostFloor& WidthFloors::of(const Pipeline& pipeline, int64_t width,
                                 const std::optional<TrainingJob>& job) {
  const Pipeline priced = pricedFor(pipeline);
  auto& [decisions, pricer, doubledPricer, spaces, floors] = stageFor(priced);
  const int zero = job ? *job->zero : 0;
  const Recompute recompute = job ? *job->recompute : Recompute::None;
  if (const auto known = floors.find({width, zero, recompute}); known != floors.end())
    return known->second;

  const auto [open, isNewSpace] = spaces.try_emplace(width);
  if (isNewSpace) {
    Grouping grouping{.batch = decisions.mesh.allAxes(), .hasRoles = true};
    if (width > 1) grouping.free = {takeAxes(decisions.mesh, grouping.batch, width)};
    open->second = searchSpaceFor(decisions, grouping, pricer.catalog());
  }
  SearchSpace space = open->second;
  if (job) tieParameters(decisions, zero, space, pricer.catalog());
  const Steps& steps = stepsFor(priced, job);
  PricedSpace rough = pricer.priceRoughly(steps.whole, space);
  std::deque<PricedTable> tables;
  separateFixedCosts(large_, doubledPricer.priceRoughly(steps.kernels, space), rough, tables);
  return floors.try_emplace({width, zero, recompute}, rough, growths_).first->second;
}

CostFloor::Scales WidthFloors::scalesFor(const Pipeline& pipeline, int64_t slices) const {
  const double microbatches = static_cast<double>(pipeline.microbatches) /
                              static_cast<double>(pricedFor(pipeline).microbatches);
  // Every slice takes as long as the largest, unless experts gather them.
  const int64_t rows =
      roundUp(context_.model().whole().rows / pipeline.microbatches, expertRows_ ? 1 : slices);
  // An expert that gets no row of a microbatch costs it nothing.
  const int64_t shares = pipeline.microbatches * (context_.request().devices / pipeline.stages);
  const double busy = expertRows_ ? -std::expm1(-*expertRows_ / static_cast<double>(shares)) : 1;
  return {kSureShare * microbatches * static_cast<double>(rows) / static_cast<double>(largeRows_),
          busy * microbatches};
}

}  // namespace partita::passes

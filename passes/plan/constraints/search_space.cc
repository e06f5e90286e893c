#include "passes/plan/constraints/search_space.h"

#include "passes/plan/constraints/context_attention.h"
#include "passes/plan/constraints/expert_splits.h"
#include "strategy/plan/mesh.h"

namespace partita::passes {
namespace {

using LayoutId = Catalog::LayoutId;
using ListId = Catalog::ListId;
using v1::ContextAttention;

constexpr size_t kMostGroupings = 20;
constexpr size_t kMostPlacements = 24;
constexpr size_t kMostFollowed = 12;
constexpr size_t kMostSideTableReaders = 12;

std::vector<ir::Strategy> strategiesOver(const OpFacts& op, const Mesh& mesh,
                                         const std::vector<Axes>& groups, ir::Strategy base = {}) {
  base.resize(op.rule.sizes.size());
  std::vector<ir::Strategy> strategies{std::move(base)};
  for (const Axes& group : groups) {
    for (size_t at : llvm::seq(strategies.size())) {
      for (size_t factor = 0; factor < op.rule.sizes.size(); ++factor) {
        // Slices of one element gain nothing from being cut again.
        if (!op.canSplit(factor) || mesh.size(strategies[at][factor]) >= op.rule.sizes[factor])
          continue;
        ir::Strategy finer = strategies[at];
        llvm::append_range(finer[factor], group);
        strategies.push_back(std::move(finer));
      }
    }
  }
  return strategies;
}

// The factors that are split, and the devices left over, take the nearest axes in any order.
std::vector<ir::Strategy> placementsOf(const ir::FactorRule& rule, Shape counts, const Mesh& mesh) {
  const bool isRing = rule.ring && std::exchange(counts[rule.ring->passed], 1) > 1;
  counts.push_back(mesh.deviceCount() / elementCount(counts));
  ir::Factors order = ir::firstFactors(counts.size());
  std::erase_if(order, [&](int factor) { return counts[factor] == 1; });
  std::vector<ir::Strategy> strategies;
  do {
    Axes free = mesh.allAxes();
    ir::Strategy& strategy = strategies.emplace_back(counts.size());
    for (int factor : order) strategy[factor] = takeAxes(mesh, free, counts[factor]);
    strategy.pop_back();
    if (isRing) strategy = *rule.asRing(strategy);
  } while (strategies.size() < kMostPlacements && std::ranges::next_permutation(order).found);
  return strategies;
}

class SpaceBuilder {
 public:
  SpaceBuilder(const Decisions& decisions, const Grouping& grouping, Catalog& catalog)
      : decisions_(decisions), graph_(decisions.graph), grouping_(grouping), catalog_(catalog) {}

  SearchSpace build() {
    if (grouping_.hasRoles) {
      addRoleStrategies();
    } else {
      for (auto [op, decision] : llvm::zip(graph_.ops, decisions_.ops))
        space_.ops.push_back(strategiesFor(op, decision));
    }
    for (auto [layer, offered] : llvm::zip(graph_.expertLayers, decisions_.expertSplits))
      addExpertLayer(layer, offered);
    const auto isOpen = std::mem_fn(&Decision::isOpen);
    if (llvm::any_of(decisions_.ops, isOpen) && !llvm::all_of(decisions_.ops, isOpen)) followPins();
    for (auto [op, decision, strategies] : llvm::zip(graph_.ops, decisions_.ops, space_.ops)) {
      if (llvm::isa<ir::AttentionOp>(op.op) && leavesWayOpen(decision))
        strategies = withWaysToAttend(op, strategies);
    }
    for (auto [value, held] : llvm::zip(graph_.values, decisions_.held)) {
      space_.values.push_back(held ? catalog_.only(*held) : layoutsFor(value));
    }
    space_.optimizers = space_.values;
    return std::move(space_);
  }

 private:
  // A recipe says that the sequence is split, but not how attention copes. --context-attention
  // overrules all but a pin of the op itself.
  bool leavesWayOpen(const Decision& decision) const {
    if (decision.source == Source::User) return decision.axes.has_value();
    return decision.isOpen() || decisions_.contextAttention;
  }

  ListId withWaysToAttend(const OpFacts& op, ListId strategies) {
    const auto [known, isNew] = ways_.try_emplace({op.type, strategies});
    if (!isNew) return known->second;
    std::vector<LayoutId> ids;
    for (LayoutId id : catalog_.list(strategies)) {
      for (ir::Strategy& way : waysToAttend(decisions_, op, catalog_.layout(id).dims))
        ids.push_back(catalog_.idOf({std::move(way)}));
    }
    return known->second = catalog_.setOf(std::move(ids));
  }

  // All ops are open.
  void addRoleStrategies() {
    const Mesh& mesh = decisions_.mesh;
    const auto splitBy = [&](const Roles& roles) {
      return passes::strategiesFor(roles, graph_, mesh);
    };
    bases_ = splitBy({grouping_.batch, grouping_.sequence});
    // One factor may be too small for the free group, as a few heads of keys are; this spreads it
    // over those that make up one dimension.
    const std::vector<ir::Strategy> spread =
        grouping_.free.empty() ? bases_
                               : splitBy({grouping_.batch, grouping_.sequence, grouping_.free[0]});
    std::map<std::tuple<int, ir::Strategy, ir::Strategy>, ListId> known;
    for (auto [op, base, other] : llvm::zip(graph_.ops, bases_, spread)) {
      if (op.expertLayer != kNoLayer) {
        space_.ops.push_back(catalog_.only({base}));
        continue;
      }
      const auto [list, isNew] = known.try_emplace({op.type, base, other});
      if (isNew) {
        std::vector<LayoutId> ids{catalog_.idOf({other})};
        for (const ir::Strategy& start : startsFor(op, base)) {
          for (ir::Strategy& strategy : strategiesOver(op, mesh, grouping_.free, start))
            ids.push_back(catalog_.idOf({std::move(strategy)}));
        }
        list->second = catalog_.setOf(std::move(ids));
      }
      space_.ops.push_back(list->second);
    }
  }

  // The open ops take the splits of the largest op that is pinned, if any is.
  void addExpertLayer(const ExpertLayer& layer, std::vector<ExpertSplit> splits) {
    std::vector<int> tied = layer.ops;
    if (splits.empty()) std::erase_if(tied, [&](int op) { return !decisions_.ops[op].isOpen(); });
    if (tied.empty()) return;
    if (const std::vector<int> pinned = ir::without(layer.ops, tied); !pinned.empty()) {
      const int largest =
          std::ranges::max(pinned, {}, [&](int op) { return graph_.ops[op].rule.sizes.size(); });
      for (LayoutId id : catalog_.list(space_.ops[largest]))
        splits.push_back(splitOf(graph_.ops[largest], catalog_.layout(id).dims));
      tied.push_back(largest);
    } else if (splits.empty() && grouping_.hasRoles) {
      splits = expertSplitsBeside(decisions_, layer, bases_,
                                  grouping_.free.empty() ? Axes() : grouping_.free.front());
    } else if (splits.empty()) {
      splits = expertSplitsOver(decisions_, layer, grouping_.free);
    }
    space_.leaders.resize(graph_.ops.size(), -1);
    for (const int op : tied) {
      space_.leaders[op] = std::ranges::min(tied);
      if (isPinned(op)) continue;
      std::vector<LayoutId> ids;
      ids.reserve(splits.size());
      for (const ExpertSplit& split : splits)
        ids.push_back(catalog_.idOf({strategyUnder(split, graph_.ops[op])}));
      space_.ops[op] = catalog_.listOf(std::move(ids));
    }
  }

  // Of an op of an expert layer: by itself, and not by a recipe.
  bool isPinned(int op) const {
    return !decisions_.ops[op].isOpen() &&
           decisions_.expertSplits[graph_.ops[op].expertLayer].empty();
  }

  // Attention can also trade the sequence for a factor that does not split evenly.
  std::vector<ir::Strategy> startsFor(const OpFacts& op, ir::Strategy base) const {
    std::vector<ir::Strategy> starts{base};
    if (!llvm::isa<ir::AttentionOp>(op.op) || grouping_.sequence.empty()) return starts;
    if (decisions_.contextAttention.value_or(ContextAttention::Heads) != ContextAttention::Heads)
      return starts;
    for (Axes& axes : base) axes = ir::without(axes, grouping_.sequence);
    const std::vector<ir::Strategy> trades =
        strategiesOver(op, decisions_.mesh, {grouping_.sequence}, base);
    for (const ir::Strategy& trade : llvm::drop_begin(trades)) {
      // More slices of the batch are another grouping's.
      const auto factor = std::ranges::mismatch(trade, base).in1 - trade.begin();
      if (!ir::has(graph_.batch, op.classes[factor])) starts.push_back(trade);
    }
    return starts;
  }

  ListId strategiesFor(const OpFacts& op, const Decision& decision) {
    if (decision.axes) return catalog_.only({*decision.axes});
    const auto [known, isNew] = known_.try_emplace({op.type, decision.counts});
    if (!isNew) return known->second;
    std::vector<LayoutId> ids;
    for (ir::Strategy& strategy : decision.counts
                                      ? placementsOf(op.rule, *decision.counts, decisions_.mesh)
                                      : strategiesOver(op, decisions_.mesh, grouping_.free)) {
      ids.push_back(catalog_.idOf({std::move(strategy)}));
    }
    return known->second = catalog_.setOf(std::move(ids));
  }

  // A pin may use finer groups than the search does. Open ops get the strategies that carry its
  // layouts on, downstream and then upstream, without a reshard.
  void followPins() {
    std::vector<std::vector<LayoutId>> offered(graph_.values.size());
    for (size_t index = 0; index < graph_.ops.size(); ++index) {
      const OpFacts& op = graph_.ops[index];
      std::vector<LayoutId> followed;
      for (auto [value, factors] : llvm::zip(op.operands, op.rule.operands)) {
        if (value != kMadeInPlace) follow(index, factors, offered[value], followed);
      }
      offered[op.result] = catalog_.list(catalog_.resultLayouts(op, extend(index, followed)));
    }
    offered.assign(graph_.values.size(), {});
    for (size_t index = graph_.ops.size(); index-- > 0;) {
      const OpFacts& op = graph_.ops[index];
      std::vector<LayoutId> followed;
      follow(index, op.rule.result, offered[op.result], followed);
      const ListId strategies = extend(index, followed);
      for (auto [operand, value] : llvm::enumerate(op.operands)) {
        if (value == kMadeInPlace) continue;
        llvm::append_range(offered[value],
                           catalog_.list(catalog_.operandLayouts(op, operand, strategies)));
      }
    }
  }

  void follow(size_t index, const ir::Factors& factors, const std::vector<LayoutId>& layouts,
              std::vector<LayoutId>& followed) {
    if (!decisions_.ops[index].isOpen() || graph_.ops[index].expertLayer != kNoLayer) return;
    const OpFacts& op = graph_.ops[index];
    const std::vector<LayoutId>& usual = catalog_.list(strategiesFor(op, {}));
    for (LayoutId layout : layouts) {
      if (followed.size() == kMostFollowed) return;
      ir::Strategy strategy(op.rule.sizes.size());
      for (auto [factor, axes] : llvm::zip(factors, catalog_.layout(layout).dims)) {
        if (op.canSplit(factor)) strategy[factor] = axes;
      }
      const LayoutId id = catalog_.idOf({std::move(strategy)});
      if (!llvm::is_contained(usual, id) && !llvm::is_contained(followed, id))
        followed.push_back(id);
    }
  }

  // Returns the strategies that the op's neighbours should follow in turn.
  ListId extend(size_t index, const std::vector<LayoutId>& followed) {
    ListId& strategies = space_.ops[index];
    if (!decisions_.ops[index].isOpen()) return strategies;
    const ListId added = catalog_.setOf(followed);
    if (graph_.ops[index].expertLayer != kNoLayer) return added;
    strategies = catalog_.unionOf({strategies, added});
    return added;
  }

  // Those that its producer makes or its readers want.
  ListId layoutsFor(const ValueFacts& value) {
    const ListId whole = catalog_.only(Layout::whole(value.shape.size()));
    const bool isResult = value.kind == ValueFacts::Kind::Result;
    if (value.routed && space_.leaderOf(value.producer) >= 0)
      return catalog_.reducedResultLayouts(graph_.ops[value.producer], space_.ops[value.producer]);
    // The tokens wait for the experts, and after them, as the other ops have them.
    const auto isOfExperts = [&](int op) { return space_.leaderOf(op) >= 0 && !isPinned(op); };
    const bool leavesExpertsOut =
        isResult && value.dependsOnInputs &&
        !(isOfExperts(value.producer) &&
          llvm::all_of(value.uses, [&](const Use& use) { return isOfExperts(use.op); }));
    // A choice for a side table would tie all of the model's blocks together, for next to no gain.
    const bool isCostlyHub = !grouping_.hasRoles || value.uses.size() > kMostSideTableReaders;
    std::vector<ListId> lists;
    for (const Use& use : value.uses) {
      if (value.isSideTable && isCostlyHub && decisions_.ops[use.op].isOpen()) return whole;
      if (leavesExpertsOut && isOfExperts(use.op)) continue;
      lists.push_back(catalog_.operandLayouts(graph_.ops[use.op], use.operand, space_.ops[use.op]));
    }
    if (isResult && !(leavesExpertsOut && isOfExperts(value.producer))) {
      lists.push_back(
          catalog_.resultLayouts(graph_.ops[value.producer], space_.ops[value.producer]));
    }
    return lists.empty() ? whole : catalog_.unionOf(std::move(lists));
  }

  const Decisions& decisions_;
  const GraphFacts& graph_;
  const Grouping& grouping_;
  Catalog& catalog_;
  SearchSpace space_;
  std::vector<ir::Strategy> bases_;  // With roles: if only the batch and the sequence are split.
  std::map<std::pair<int, std::optional<Shape>>, ListId> known_;
  std::map<std::pair<int, ListId>, ListId> ways_;  // By the op's type.
};

}  // namespace

std::vector<Grouping> freeGroupingsOf(const Mesh& mesh) {
  if (mesh.sizes.empty()) return {Grouping{}};
  if (mesh.sizes.size() == 1) return {{.free = {mesh.allAxes()}}};
  std::vector<Grouping> groupings;
  for (int64_t count : divisorsOf(mesh.deviceCount())) {
    if (count == 1 || count == mesh.deviceCount() || groupings.size() == kMostGroupings) continue;
    Axes far = mesh.allAxes();
    Axes near = takeAxes(mesh, far, count);
    groupings.push_back({.free = {std::move(far), std::move(near)}});
  }
  return groupings;
}

std::vector<Grouping> roleGroupingsOf(const GraphFacts& graph, const Mesh& mesh) {
  const int64_t rows = graph.sizeOf(graph.batch);
  const int64_t length = sequenceLengthOf(graph);
  std::vector<Grouping> groupings;
  for (int64_t tensor : divisorsOf(mesh.deviceCount())) {
    for (int64_t context : divisorsOf(mesh.deviceCount() / tensor)) {
      if (context > length || mesh.deviceCount() / tensor / context > rows) continue;
      Grouping& grouping =
          groupings.emplace_back(Grouping{.batch = mesh.allAxes(), .hasRoles = true});
      if (tensor > 1) grouping.free = {takeAxes(mesh, grouping.batch, tensor)};
      grouping.sequence = takeAxes(mesh, grouping.batch, context);
    }
  }
  return groupings;
}

ListId searchedStrategiesOf(const GraphFacts& graph, const OpFacts& op, const Mesh& mesh,
                            Catalog& catalog) {
  std::vector<LayoutId> ids;
  for (const Grouping& grouping : freeGroupingsOf(mesh)) {
    for (ir::Strategy& strategy : strategiesOver(op, mesh, grouping.free)) {
      if (std::optional<ir::Strategy> ring = ringFor(graph, op, strategy))
        ids.push_back(catalog.idOf({*std::move(ring)}));
      ids.push_back(catalog.idOf({std::move(strategy)}));
    }
  }
  return catalog.setOf(std::move(ids));
}

SearchSpace searchSpaceFor(const Decisions& decisions, const Grouping& grouping, Catalog& catalog) {
  return SpaceBuilder(decisions, grouping, catalog).build();
}

}  // namespace partita::passes

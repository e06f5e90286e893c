#include "passes/plan/constraints/expert_splits.h"

#include "base/support/error.h"
#include "passes/plan/constraints/slice_counts.h"
#include "strategy/plan/mesh.h"

namespace partita::passes {
namespace {

class Lister {
 public:
  Lister(const Decisions& decisions, const ExpertLayer& layer)
      : graph_(decisions.graph),
        mesh_(decisions.mesh),
        layer_(layer),
        pinned_(layer.experts.empty() ? 1 : decisions.expertWays) {}

  std::vector<ExpertSplit> take() { return std::move(splits_); }

  void list(const ExpertSplit& others, const Axes& free) {
    for (const Axes& experts : groupsWithin(mesh_.allAxes())) {
      const ExpertSplit split = withExperts(others, experts);
      const Axes rest = ir::without(free, experts);
      for (const std::vector<int>& classes : takersBeside(others)) add(split, classes, rest);
    }
    if (free.empty() || layer_.inner.empty()) return;
    for (const Axes& experts : groupsWithin(ir::without(mesh_.allAxes(), free)))
      add(withExperts(others, experts), layer_.inner, free);
  }

  // The dimensions that could take another group of axes. The last is none.
  std::vector<std::vector<int>> takersBeside(const ExpertSplit& others) const {
    std::vector<std::vector<int>> takers;
    for (const int id : layer_.tokens) {
      const auto own = others.find(id);
      if ((own == others.end() ? 1 : mesh_.size(own->second)) < graph_.classes[id].size)
        takers.push_back({id});
    }
    if (!layer_.inner.empty()) takers.push_back(layer_.inner);
    takers.emplace_back();
    return takers;
  }

 private:
  // The nearest axes for each count of slices.
  std::vector<Axes> groupsWithin(const Axes& axes) const {
    std::vector<Axes> groups;
    for (const int64_t ways : divisorsOf(mesh_.size(axes))) {
      if (pinned_ ? ways != *pinned_ : ways > graph_.sizeOf(layer_.experts)) continue;
      Axes left = axes;
      groups.push_back(takeAxes(mesh_, left, ways));
    }
    return groups;
  }

  ExpertSplit withExperts(ExpertSplit split, const Axes& experts) const {
    for (auto& [id, axes] : split) axes = ir::without(axes, experts);
    std::erase_if(split, [](const auto& entry) { return entry.second.empty(); });
    addAxes(graph_, mesh_, layer_.experts, experts, split);
    return split;
  }

  void add(ExpertSplit split, const std::vector<int>& classes, const Axes& axes) {
    addAxes(graph_, mesh_, classes, axes, split);
    if (!llvm::is_contained(splits_, split)) splits_.push_back(std::move(split));
  }

  const GraphFacts& graph_;
  const Mesh& mesh_;
  const ExpertLayer& layer_;
  std::optional<int64_t> pinned_;
  std::vector<ExpertSplit> splits_;
};

}  // namespace

ir::Strategy strategyUnder(const ExpertSplit& split, const OpFacts& op) {
  ir::Strategy strategy(op.classes.size());
  for (const auto& [id, axes] : split) {
    const auto takes = [&](int factor) { return op.classes[factor] == id && op.canSplit(factor); };
    const auto factors = llvm::seq<int>(static_cast<int>(op.classes.size()));
    if (const auto factor = llvm::find_if(factors, takes); factor != factors.end())
      strategy[*factor] = axes;
  }
  return strategy;
}

ExpertSplit splitOf(const OpFacts& op, const ir::Strategy& strategy) {
  ExpertSplit split;
  for (auto [id, axes] : llvm::zip(op.classes, strategy)) {
    if (!axes.empty()) llvm::append_range(split[id], axes);
  }
  return split;
}

void addAxes(const GraphFacts& graph, const Mesh& mesh, const std::vector<int>& classes, Axes axes,
             ExpertSplit& split) {
  if (classes.empty() || axes.empty()) return;
  const Shape counts = spreadCount(graph, classes, mesh.size(axes));
  for (auto [id, taken] : llvm::zip(classes, takeAxes(mesh, axes, counts))) {
    if (!taken.empty()) llvm::append_range(split[id], taken);
  }
}

std::vector<ExpertSplit> expertSplitsBeside(const Decisions& decisions, const ExpertLayer& layer,
                                            const std::vector<ir::Strategy>& strategies,
                                            const Axes& free) {
  const int last = layer.ops.back();
  Lister lister(decisions, layer);
  lister.list(splitOf(decisions.graph.ops[last], strategies[last]), free);
  return lister.take();
}

std::vector<ExpertSplit> expertSplitsOver(const Decisions& decisions, const ExpertLayer& layer,
                                          const std::vector<Axes>& groups) {
  Lister lister(decisions, layer);
  if (groups.size() < 2) {
    lister.list({}, groups.empty() ? Axes() : groups.front());
    return lister.take();
  }
  for (const std::vector<int>& classes : lister.takersBeside({})) {
    ExpertSplit others;
    addAxes(decisions.graph, decisions.mesh, classes, groups.front(), others);
    lister.list(others, groups.back());
  }
  return lister.take();
}

bool followsPinnedOp(const Decisions& decisions, size_t op) {
  const int layer = decisions.graph.ops[op].expertLayer;
  return layer != kNoLayer && decisions.ops[op].isOpen() &&
         !llvm::all_of(decisions.graph.expertLayers[layer].ops,
                       [&](int other) { return decisions.ops[other].isOpen(); });
}

void applyExpertRoles(const Roles& roles, Decisions& decisions) {
  const GraphFacts& graph = decisions.graph;
  if (graph.expertLayers.empty()) return;
  const std::vector<ir::Strategy> others =
      strategiesFor({roles.batch, roles.sequence}, graph, decisions.mesh);
  for (auto [layer, splits] : llvm::zip(graph.expertLayers, decisions.expertSplits)) {
    if (!llvm::all_of(layer.ops, [&](int op) { return decisions.ops[op].isOpen(); })) continue;
    splits = expertSplitsBeside(decisions, layer, others, roles.tensor);
    for (const int op : layer.ops)
      decisions.ops[op] = Decision::byAxes(strategyUnder(splits[0], graph.ops[op]), Source::User);
  }
}

void notePinnedExperts(Decisions& decisions) {
  if (!decisions.expertWays) return;
  std::vector<std::string> names;
  for (auto [op, decision] : llvm::zip(decisions.graph.ops, decisions.ops)) {
    if (op.expertLayer != kNoLayer && decision.source == Source::User && decision.counts)
      names.push_back(op.name);
  }
  if (names.empty()) return;
  decisions.notes.push_back(concat("The pins of ", listOfNames(names),
                                   " take the place of --expert-parallel in their layers."));
}

void checkExpertParallel(const PlanRequest& request, const GraphFacts& graph) {
  const int64_t ways = request.options.expertParallel.value_or(1);
  if (ways < 1) refuse("--expert-parallel ", ways, ": use a count from 1");
  if (ways == 1) return;
  const auto hasSeveral = [](const ExpertLayer& layer) { return !layer.experts.empty(); };
  if (llvm::any_of(graph.expertLayers, hasSeveral)) return;
  refuse("--expert-parallel ", ways, ": the model has ",
         graph.expertLayers.empty() ? "no experts" : "only one expert a layer",
         "; leave it out, or split its weights with --tensor-parallel");
}

}  // namespace partita::passes

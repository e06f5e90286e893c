#include "passes/plan/constraints/catalog.h"

#include "strategy/plan/mesh.h"

namespace partita::passes {
namespace {

Layout gradientLayoutOf(const ir::FactorRule& rule, int operand, const ir::Strategy& strategy) {
  Layout layout = rule.operandLayout(operand, strategy);
  // An axis that splits two factors is a ring's, which sums along it as it goes.
  for (int factor : ir::without(ir::firstFactors(strategy.size()), rule.operands[operand])) {
    if (!strategy[factor].empty())
      llvm::append_range(layout.partial, ir::without(strategy[factor], layout.usedAxes()));
  }
  llvm::sort(layout.partial);
  return layout;
}

}  // namespace

size_t Catalog::LayoutHash::operator()(const Layout& layout) const {
  constexpr size_t kMultiplier = 1'000'003;
  size_t hash = 0;
  const auto add = [&](const Axes& axes) {
    for (int axis : axes) hash = hash * kMultiplier + axis + 2;
    hash = hash * kMultiplier + 1;
  };
  llvm::for_each(layout.dims, add);
  add(layout.partial);
  return hash;
}

Catalog::LayoutId Catalog::idOf(const Layout& layout) {
  const auto [known, isNew] = layoutIds_.try_emplace(layout, layouts_.size());
  const LayoutId id = known->second;
  if (!isNew) return id;
  layouts_.push_back(layout);
  counts_.push_back(countsOf(mesh_, layout.dims));
  reduced_.push_back(id);
  if (!layout.partial.empty()) reduced_[id] = idOf(layout.reduced());
  return id;
}

Catalog::ListId Catalog::listOf(std::vector<LayoutId> layouts) {
  const auto [known, isNew] = listIds_.try_emplace(layouts, lists_.size());
  if (isNew) lists_.push_back(std::move(layouts));
  return known->second;
}

Catalog::ListId Catalog::setOf(std::vector<LayoutId> layouts) {
  llvm::sort(layouts);
  layouts.erase(llvm::unique(layouts), layouts.end());
  std::ranges::sort(layouts, [&](LayoutId a, LayoutId b) {
    return counts_[a] != counts_[b] ? counts_[a] > counts_[b] : layouts_[a] < layouts_[b];
  });
  return listOf(std::move(layouts));
}

Catalog::ListId Catalog::unionOf(std::vector<ListId> lists) {
  llvm::sort(lists);
  lists.erase(llvm::unique(lists), lists.end());
  const auto [known, isNew] = unions_.try_emplace(lists);
  if (!isNew) return known->second;
  std::vector<LayoutId> all;
  for (ListId some : lists) {
    for (LayoutId id : lists_[some]) all.push_back(reduced(id));
  }
  return known->second = setOf(std::move(all));
}

Catalog::ListId Catalog::derive(const OpFacts& op, Role role, int operand, ListId strategies) {
  const auto [known, isNew] =
      derived_.try_emplace({op.type, static_cast<int>(role), operand, strategies});
  if (!isNew) return known->second;
  std::vector<LayoutId> layouts;
  for (LayoutId id : lists_[strategies]) {
    const ir::Strategy& strategy = layouts_[id].dims;
    const LayoutId layout =
        idOf(role == Role::Operand    ? op.rule.operandLayout(operand, strategy)
             : role == Role::Gradient ? gradientLayoutOf(op.rule, operand, strategy)
                                      : op.rule.resultLayout(strategy));
    layouts.push_back(role == Role::ReducedResult ? reduced(layout) : layout);
  }
  return known->second = listOf(std::move(layouts));
}

Catalog::ListId Catalog::operandLayouts(const OpFacts& op, int operand, ListId strategies) {
  return derive(op, Role::Operand, operand, strategies);
}

Catalog::ListId Catalog::resultLayouts(const OpFacts& op, ListId strategies) {
  return derive(op, Role::Result, 0, strategies);
}

Catalog::ListId Catalog::reducedResultLayouts(const OpFacts& op, ListId strategies) {
  return derive(op, Role::ReducedResult, 0, strategies);
}

Catalog::ListId Catalog::gradientLayouts(const OpFacts& op, int operand, ListId strategies) {
  return derive(op, Role::Gradient, operand, strategies);
}

llvm::ArrayRef<Catalog::StepId> Catalog::route(LayoutId from, LayoutId to) {
  const auto [known, isNew] = routes_.try_emplace({from, to});
  if (!isNew) return known->second;
  for (RouteStep& step : routeOf(mesh_, layouts_[from], layouts_[to])) {
    const LayoutId next = idOf(step.to);
    const auto [id, isNewStep] = stepIds_.try_emplace(
        {std::exchange(from, next), next, static_cast<int>(step.step.kind)}, steps_.size());
    if (isNewStep) steps_.push_back(std::move(step));
    known->second.push_back(id->second);
  }
  costs_.resize(steps_.size());
  return known->second;
}

const StepCost& Catalog::costOf(StepId id, const CostModel& model, const Shape& shape,
                                double elementBytes, double bucketedShare) {
  if (shape != lastShape_) {
    lastShape_ = shape;
    ++shapeTurn_;
  }
  KeptCost& kept = costs_[id];
  if (kept.shapeTurn != shapeTurn_ || kept.elementBytes != elementBytes ||
      kept.bucketedShare != bucketedShare)
    kept = {shapeTurn_, elementBytes, bucketedShare,
            model.stepCost(steps_[id], shape, elementBytes, bucketedShare)};
  return kept.cost;
}

}  // namespace partita::passes

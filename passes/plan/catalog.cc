#include "passes/plan/catalog.h"

#include "strategy/mesh.h"

namespace partita::passes {
namespace {

constexpr int kResult = -1;

}  // namespace

Catalog::LayoutId Catalog::idOf(const Layout& layout) {
  const auto [known, isNew] = layoutIds_.try_emplace(layout, layouts_.size());
  if (isNew) {
    layouts_.push_back(layout);
    counts_.push_back(countsOf(mesh_, layout.dims));
  }
  return known->second;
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
    for (LayoutId id : lists_[some]) {
      all.push_back(layouts_[id].partial.empty() ? id : idOf(layouts_[id].reduced()));
    }
  }
  return known->second = setOf(std::move(all));
}

Catalog::ListId Catalog::operandLayouts(const OpFacts& op, int operand, ListId strategies) {
  const auto [known, isNew] = derived_.try_emplace({op.type, operand, strategies});
  if (!isNew) return known->second;
  std::vector<LayoutId> layouts;
  for (LayoutId id : lists_[strategies]) {
    const ir::Strategy& strategy = layouts_[id].dims;
    layouts.push_back(idOf(operand == kResult ? op.rule.resultLayout(strategy)
                                              : op.rule.operandLayout(operand, strategy)));
  }
  return known->second = listOf(std::move(layouts));
}

Catalog::ListId Catalog::resultLayouts(const OpFacts& op, ListId strategies) {
  return operandLayouts(op, kResult, strategies);
}

}  // namespace partita::passes

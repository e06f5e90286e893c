#pragma once

#include <deque>
#include <map>

#include "passes/plan/graph_facts.h"

namespace partita::passes {

// Numbers layouts and lists of them, so that the work for one block of a model serves all. A
// strategy is kept as a layout with one dimension a factor.
class Catalog {
 public:
  using LayoutId = int;
  using ListId = int;

  explicit Catalog(Mesh mesh) : mesh_(std::move(mesh)) {}

  LayoutId idOf(const Layout& layout);
  const Layout& layout(LayoutId id) const { return layouts_[id]; }
  const std::vector<LayoutId>& list(ListId id) const { return lists_[id]; }

  // Without repeats, and in the order that settles ties: most slices of the first dimensions first.
  ListId setOf(std::vector<LayoutId> layouts);
  ListId only(const Layout& layout) { return listOf({idOf(layout)}); }
  // The same for all the lists' layouts, with partial ones reduced.
  ListId unionOf(std::vector<ListId> lists);

  // One layout for each strategy in the list.
  ListId operandLayouts(const OpFacts& op, int operand, ListId strategies);
  ListId resultLayouts(const OpFacts& op, ListId strategies);

 private:
  ListId listOf(std::vector<LayoutId> layouts);

  Mesh mesh_;
  std::deque<Layout> layouts_;
  std::vector<Shape> counts_;
  std::deque<std::vector<LayoutId>> lists_;
  std::map<Layout, LayoutId> layoutIds_;
  std::map<std::vector<LayoutId>, ListId> listIds_;
  std::map<std::vector<ListId>, ListId> unions_;
  std::map<std::tuple<int, int, ListId>, ListId> derived_;
};

}  // namespace partita::passes

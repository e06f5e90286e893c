#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "passes/plan/graph_facts.h"
#include "strategy/cost_model.h"

namespace partita::passes {

// Numbers layouts and lists of them, so that the work for one block of a model serves all. A
// strategy is kept as a layout with one dimension a factor.
class Catalog {
 public:
  using LayoutId = int;
  using ListId = int;

  explicit Catalog(Mesh mesh) : mesh_(std::move(mesh)) {}

  const Mesh& mesh() const { return mesh_; }

  LayoutId idOf(const Layout& layout);
  const Layout& layout(LayoutId id) const { return layouts_[id]; }
  LayoutId reduced(LayoutId id) {
    return layouts_[id].partial.empty() ? id : idOf(layouts_[id].reduced());
  }
  ListId listOf(std::vector<LayoutId> layouts);
  const std::vector<LayoutId>& list(ListId id) const { return lists_[id]; }

  // Without repeats, and in the order that settles ties: most slices of the first dimensions first.
  ListId setOf(std::vector<LayoutId> layouts);
  ListId only(const Layout& layout) { return listOf({idOf(layout)}); }
  // The same for all the lists' layouts, with partial ones reduced.
  ListId unionOf(std::vector<ListId> lists);

  // One layout for each strategy in the list.
  ListId operandLayouts(const OpFacts& op, int operand, ListId strategies);
  ListId resultLayouts(const OpFacts& op, ListId strategies);
  ListId reducedResultLayouts(const OpFacts& op, ListId strategies);
  // Of what the op gives an operand's gradient: partial along the factors that the operand lacks.
  ListId gradientLayouts(const OpFacts& op, int operand, ListId strategies);

  const std::vector<RouteStep>& route(LayoutId from, LayoutId to);

 private:
  enum class Role { Operand, Result, ReducedResult, Gradient };

  ListId derive(const OpFacts& op, Role role, int operand, ListId strategies);

  Mesh mesh_;
  std::deque<Layout> layouts_;
  std::vector<Shape> counts_;
  std::deque<std::vector<LayoutId>> lists_;
  std::map<Layout, LayoutId> layoutIds_;
  std::map<std::vector<LayoutId>, ListId> listIds_;
  std::map<std::vector<ListId>, ListId> unions_;
  llvm::DenseMap<std::tuple<int, int, int, ListId>, ListId> derived_;  // By type, role and operand.
  std::unordered_map<uint64_t, std::vector<RouteStep>> routes_;
};

}  // namespace partita::passes

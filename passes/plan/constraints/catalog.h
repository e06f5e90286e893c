#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "passes/plan/facts/graph_facts.h"
#include "strategy/cost/cost_model.h"

namespace partita::passes {

// Numbers layouts and lists of them, so that the work for one block of a model serves all. A
// strategy is kept as a layout with one dimension a factor.
class Catalog {
 public:
  using LayoutId = int;
  using ListId = int;
  using StepId = int;

  explicit Catalog(Mesh mesh) : mesh_(std::move(mesh)) {}

  const Mesh& mesh() const { return mesh_; }

  LayoutId idOf(const Layout& layout);
  const Layout& layout(LayoutId id) const { return layouts_[id]; }
  const Shape& slicesOf(LayoutId id) const { return counts_[id]; }  // By dimension.
  LayoutId reduced(LayoutId id) const { return reduced_[id]; }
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

  // Valid until the next call. Routes share most of their steps.
  llvm::ArrayRef<StepId> route(LayoutId from, LayoutId to);
  const RouteStep& step(StepId id) const { return steps_[id]; }

  // CostModel::stepCost. It is kept until a tensor of another shape comes, so all who share a
  // catalog must have the same model.
  const StepCost& costOf(StepId id, const CostModel& model, const Shape& shape, double elementBytes,
                         double bucketedShare);

 private:
  enum class Role { Operand, Result, ReducedResult, Gradient };
  struct LayoutHash {
    size_t operator()(const Layout& layout) const;
  };

  ListId derive(const OpFacts& op, Role role, int operand, ListId strategies);

  Mesh mesh_;
  std::deque<Layout> layouts_;
  std::vector<Shape> counts_;
  std::vector<LayoutId> reduced_;
  std::deque<std::vector<LayoutId>> lists_;
  std::unordered_map<Layout, LayoutId, LayoutHash> layoutIds_;
  std::map<std::vector<LayoutId>, ListId> listIds_;
  std::map<std::vector<ListId>, ListId> unions_;
  llvm::DenseMap<std::tuple<int, int, int, ListId>, ListId> derived_;  // By type, role and operand.
  llvm::DenseMap<std::pair<LayoutId, LayoutId>, llvm::SmallVector<StepId, 4>> routes_;
  std::vector<RouteStep> steps_;
  llvm::DenseMap<std::tuple<LayoutId, LayoutId, int>, StepId> stepIds_;  // By ends and kind.
  struct KeptCost {
    int64_t shapeTurn = -1;
    double elementBytes = 0;
    double bucketedShare = 0;
    StepCost cost;
  };
  std::vector<KeptCost> costs_;  // One a step.
  Shape lastShape_;
  int64_t shapeTurn_ = 0;
};

}  // namespace partita::passes

#pragma once

#include <unordered_map>

#include "passes/plan/search_space.h"
#include "strategy/cost_model.h"
#include "strategy/solver/problem.h"

namespace partita::passes {

// The solver counts picoseconds.
constexpr double kCostsPerSecond = 1e12;

// A search space as the solver sees it. A node is an op or a value, and a moment is an op's turn.
struct PricedSpace {
  // What a term stands for.
  struct Item {
    enum class Kind { Constants, Workspace, Op, Held, Reshard };

    Kind kind = Kind::Op;
    int index = 0;  // Of the op; or of the value that is held or resharded.
  };

  solver::Problem problem;
  std::vector<Item> items;  // One a term.
  std::vector<int> opNodes, valueNodes;
};

class Pricer {
 public:
  Pricer(const GraphFacts& graph, CostModel model, Catalog& catalog)
      : graph_(graph), model_(std::move(model)), catalog_(catalog) {}

  const CostModel& model() const { return model_; }
  PricedSpace price(const SearchSpace& space);
  const std::vector<RouteStep>& route(Catalog::LayoutId from, Catalog::LayoutId to);

 private:
  class Builder;

  const GraphFacts& graph_;
  CostModel model_;
  Catalog& catalog_;
  std::unordered_map<uint64_t, std::vector<RouteStep>> routes_;
};

}  // namespace partita::passes

#pragma once

#include <unordered_map>

#include "passes/plan/constraints/search_space.h"
#include "passes/plan/pricing/charges.h"
#include "passes/plan/pricing/op_cost.h"
#include "passes/plan/pricing/priced_space.h"

namespace partita::passes {

// What something adds to a whole step, and to the memory of its moments.
struct Amount {
  solver::Cost cost = 0;
  int64_t bytes = 0;
};

// The layouts of a charge's places under one pair of choices.
struct Ends {
  static constexpr Catalog::LayoutId kNone = -1;

  Catalog::LayoutId place = kNone, other = kNone, twin = kNone;
  Catalog::LayoutId held = kNone;  // If there is a condition.
};

class Pricer {
 public:
  // Says whether a step of a reshard has yet to be paid for.
  using StepFilter = llvm::function_ref<bool(const RouteStep&, const StepCost&)>;

  Pricer(const GraphFacts& graph, CostModel model, Catalog& catalog)
      : graph_(graph), model_(std::move(model)), catalog_(catalog) {}

  const GraphFacts& graph() const { return graph_; }
  const CostModel& model() const { return model_; }
  Catalog& catalog() const { return catalog_; }

  PricedSpace price(const StepCharges& step, const SearchSpace& space);
  // Only the time that an op's own choice settles: kernels, parameters, and the least that summing
  // a partial result or an exchange with experts takes. It serves for bounds, at a fraction of the
  // work, and lasts until the next.
  PricedSpace priceRoughly(const StepCharges& step, const SearchSpace& space);

  // One layout for each choice of the place's node.
  Catalog::ListId layoutsAt(const Place& place, const SearchSpace& space);
  Amount amountOf(const StepCharges& step, const ValueFacts& value, const Charge& charge,
                  const Ends& ends, StepFilter isUnpaid = {});
  // Of an op's kernels, forward or backward.
  Amount amountOf(const StepCharges& step, int op, Catalog::LayoutId strategy, Phase phase);
  // Of one run, under the best of the strategies.
  solver::Cost leastKernelCost(const StepCharges& step, int op, Catalog::ListId strategies,
                               Phase phase);
  // The part of the backward pass's amount that a weights' task takes over.
  solver::Cost putOffCost(const StepCharges& step, int op, Catalog::LayoutId strategy);
  // Of one run.
  const OpCost& opCost(const StepCharges& step, int op, Catalog::LayoutId strategy, Phase phase);
  bool gathers(const ValueFacts& value, Catalog::LayoutId from, Catalog::LayoutId to) const;
  // What the largest slice takes room for.
  int64_t storedElements(const ValueFacts& value, const Layout& layout) const;

 private:
  class Builder;
  using Key = std::array<int, 7>;
  struct KeyHash {
    size_t operator()(const Key& key) const noexcept {
      uint64_t hash = 0;
      for (int some : key) hash = (hash + static_cast<uint32_t>(some)) * 0x9e3779b97f4a7c15;
      return hash ^ hash >> 32;
    }
  };

  int64_t paddedElements(const ValueFacts& value, const Charge& buffer,
                         Catalog::LayoutId layout) const;
  Amount moveAmount(const ValueFacts& value, const Charge& charge, const Ends& ends,
                    StepFilter isUnpaid);
  // A routed value changes its layout at its whole size, and becomes rows again.
  Amount spreadingAmount(const ValueFacts& value, const Charge& move, const Ends& ends) const;
  // What the step of a move still costs beside its products.
  double secondsBeside(const ValueFacts& value, const Charge& move, Catalog::StepId step,
                       const StepCost& cost, bool isFirst, bool isLast);

  const GraphFacts& graph_;
  CostModel model_;
  Catalog& catalog_;
  // By the op's form, then its strategy or list of them.
  std::unordered_map<uint64_t, OpCost> opCosts_;
  std::unordered_map<uint64_t, solver::Cost> leastKernelCosts_;
  llvm::DenseMap<std::pair<int, Catalog::StepId>, double> secondsBeside_;  // By the form.
  // Kept from one space or step to the next. The steps have the same microbatches.
  std::unordered_map<Key, PricedTable, KeyHash> tables_;
  // Most spaces are only ever priced roughly, so those tables are kept for one at a time.
  std::unordered_map<Key, PricedTable, KeyHash> roughTables_;
  std::vector<Catalog::ListId> roughOps_;
};

}  // namespace partita::passes

#pragma once

#include <memory>

#include "strategy/solver/sweep.h"

namespace partita::solver {

// The methods that rest on one ordering of eliminations. With an exact ordering and enough effort
// they find the optimum, and prove it.
class PricedSearch {
 public:
  PricedSearch(const Problem& problem, const EliminationOrder& ordering, Standing& standing)
      : problem_(problem), ordering_(ordering), standing_(standing), market_(problem) {}

  // Leaves memory out.
  Point findCheapest(Effort& effort);
  // Lowers the peak until it fits. The limit only says when to stop, so the peak of a point that
  // misses it is one that can be met.
  Point findLeanest(Point lean, Effort& effort);
  // Lagrange's relaxation, once the standing has a point. Takes at least `rounds` if they help.
  void priceMemory(int rounds, Effort& effort);
  // Sweeps ever wider.
  void closeGap(Effort& effort);

 private:
  // Any prices give a bound, a point, and a guide for the sweep.
  Point relax(const Prices& prices, Effort& effort);
  Prices pricesAt(const std::vector<double>& watchPrices) const;
  void forgetWeakGuides();
  SweepResult sweepFor(const SweepGoal& goal, Effort& effort) const;
  Point sweepLeaner(Point lean, Cost most, Effort& effort);
  void spliceAcrossLimit();

  const Problem& problem_;
  const EliminationOrder& ordering_;
  Standing& standing_;
  Market market_;
  std::vector<std::unique_ptr<Elimination>> guides_;  // Oldest first.
};

}  // namespace partita::solver

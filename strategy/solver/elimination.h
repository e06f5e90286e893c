#pragma once

#include "strategy/solver/elimination_order.h"

namespace partita::solver {

// Turns the limit on memory into prices: a term counts its cost, and its bytes at their price.
struct Prices {
  std::vector<double> ofBytes;  // One a term.
  double ofLimit = 0;  // The moments' prices together; a term's is that of its moments, or less.
};

// Variable elimination over the priced terms. Equal merges of equal tables, as in a model's
// repeated blocks, are computed once.
class Elimination {
 public:
  Elimination(const Problem& problem, const EliminationOrder& ordering, const Prices& prices);

  // No choices within the limit cost less.
  double boundWithin(int64_t memoryLimit) const;
  // With an exact ordering, they have the lowest priced sum. Ties go to the lowest choice.
  Choices bestChoices() const;
  // How much each choice of the bucket's node raises the bound, given `choices` for the nodes of
  // all later buckets.
  void regrets(const EliminationOrder::Bucket& bucket, const Choices& choices,
               std::vector<double>& sums) const;

  // The work that it took, and the numbers that it holds.
  double steps() const { return steps_; }
  size_t entries() const { return entries_; }

 private:
  using Values = std::vector<double>;
  struct Scratch;

  Values priced(const Term& term, bool isTransposed, double price) const;
  Values merged(const EliminationOrder::Merge& merge, Scratch& scratch) const;
  // A function's entry at `choices`, but with the first choice for `skipped`.
  const double* entryAt(int function, const Choices& choices, int skipped) const;

  const Problem& problem_;
  const EliminationOrder& ordering_;
  std::vector<Values> pool_;
  std::vector<int> valuesOf_;  // For each function, where in the pool.
  double leastSum_ = 0;
  double priceOfLimit_ = 0;
  double steps_ = 0;
  size_t entries_ = 0;
};

}  // namespace partita::solver

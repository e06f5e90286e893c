#pragma once

#include "strategy/solver/schedule.h"

namespace partita::solver {

// Turns the limit on memory into a price: a term counts cost * `costWeight` + bytes * its price.
struct Prices {
  double costWeight = 1;
  std::vector<double> ofBytes;  // One a term.
};

// Variable elimination over the priced terms. Equal merges of equal tables, as in a model's
// repeated blocks, are computed once.
class Elimination {
 public:
  Elimination(const Problem& problem, const Schedule& schedule, const Prices& prices);

  // No choices have a lower priced sum. With an exact schedule, `bestChoices` reach it.
  double bound() const { return bound_; }
  // Ties go to the lowest choice.
  Choices bestChoices() const;
  // How much each choice of the bucket's node raises the bound, given `choices` for the nodes of
  // all later buckets.
  std::vector<double> regrets(const Schedule::Bucket& bucket, const Choices& choices) const;

 private:
  using Values = std::vector<double>;

  Values priced(const Term& term, bool isTransposed, double costWeight, double price) const;
  Values merged(const Schedule::Merge& merge, int node) const;
  // A function's entry at `choices`, but with the first choice for `skipped`.
  const double* entryAt(int function, const Choices& choices, int skipped) const;

  const Problem& problem_;
  const Schedule& schedule_;
  std::vector<Values> pool_;
  std::vector<int> valuesOf_;  // For each function, where in the pool.
  double bound_ = 0;
};

}  // namespace partita::solver

#include "strategy/solver/allowance.h"

#include <algorithm>

namespace partita::solver {
namespace {

// Past this much work, an ordering that only gives a bound anyway is made coarser.
constexpr double kMostInexactWork = 3e8;
constexpr double kCoarseMergeLimit = 1 << 16;

// What a frugal search may spend for each entry of the tables: on an exact elimination, on one that
// gives a bound, and on closing a wide graph's gap. Smaller problems count as of the least size.
constexpr double kExactWorkOfEntry = 1000, kInexactWorkOfEntry = 30, kWideStepsOfEntry = 1000;
constexpr double kLeastEntries = 5e4;

double allowanceOf(const Problem& problem, const Options& options, double workOfEntry) {
  return options.isFrugal ? workOfEntry * std::max(entriesOf(problem), kLeastEntries) : kInfinite;
}

}  // namespace

EliminationOrder affordable(const Problem& problem, EliminationOrder finest,
                            const Options& options) {
  const double inexactWork = allowanceOf(problem, options, kInexactWorkOfEntry);
  const double allowed = finest.isExact ? allowanceOf(problem, options, kExactWorkOfEntry)
                                        : std::min(inexactWork, kMostInexactWork);
  if (finest.work <= allowed) return finest;
  const double share = inexactWork / static_cast<double>(finest.buckets.size());
  return orderingFor(problem, std::min({options.mergeLimit, kCoarseMergeLimit, share}));
}

double stepsAllowed(const Problem& problem, const EliminationOrder& ordering,
                    const Options& options) {
  if (ordering.isExact) return options.steps;
  return std::min(options.wideSteps, allowanceOf(problem, options, kWideStepsOfEntry));
}

}  // namespace partita::solver

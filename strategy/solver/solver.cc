#include "strategy/solver/solver.h"

#include "strategy/solver/allowance.h"
#include "strategy/solver/anytime.h"
#include "strategy/solver/local_search.h"
#include "strategy/solver/priced_search.h"
#include "strategy/solver/ties.h"

namespace partita::solver {
namespace {

constexpr double kMostInexactSweep = 3e7;
constexpr int kExactPricingRounds = 24;
constexpr int kInexactPricingRounds = 4;

Solution search(const Problem& problem, EliminationOrder finest, const Options& options) {
  const EliminationOrder ordering = affordable(problem, std::move(finest), options);
  Standing standing(options);
  PricedSearch priced(problem, ordering, standing);
  // A first point and a first bound are not counted.
  Effort first(0, options);
  Point point = priced.findCheapest(first);
  const Cost unlimitedBound = standing.bound();
  if (standing.isSettled()) return {std::move(point), unlimitedBound, unlimitedBound};
  if (!standing.hasFit()) {
    point = priced.findLeanest(std::move(point), first);
    if (!standing.hasFit()) return {std::move(point), standing.bound(), unlimitedBound};
    Effort pricing(ordering.isExact ? options.steps / 4 : 0, options);
    priced.priceMemory(ordering.isExact ? kExactPricingRounds : kInexactPricingRounds, pricing);
  }
  if (!standing.isSettled()) standing.offer(polished(problem, standing.best(), standing.limit()));
  Effort effort(stepsAllowed(problem, ordering, options), options);
  Effort sweeping = effort.share(ordering.isExact ? options.steps * 0.75
                                                  : std::min(options.steps, kMostInexactSweep));
  priced.closeGap(sweeping);
  if (!standing.isSettled()) improveAnytime(problem, standing, effort);
  return {standing.best(), standing.bound(), unlimitedBound};
}

}  // namespace

Solution solve(const Problem& problem, const Options& options) {
  EliminationOrder ordering = orderingFor(problem, options.mergeLimit);
  // Joining makes a graph narrower, but equal blocks then no longer share their work.
  const std::optional<Part> joined = ordering.isExact ? std::nullopt : withTiesJoined(problem);
  if (!joined) return search(problem, std::move(ordering), options);
  Solution solution =
      search(joined->problem, orderingFor(joined->problem, options.mergeLimit), options);
  solution.point = evaluate(problem, joined->lifted(solution.point.choices));
  return solution;
}

}  // namespace partita::solver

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

Solution search(const Problem& problem, Schedule finest, const Options& options) {
  const Schedule schedule = affordable(problem, std::move(finest), options);
  Standing standing(options);
  PricedSearch priced(problem, schedule, standing);
  // A first point and a first bound are not counted.
  Effort first(0, options);
  Point point = priced.findCheapest(first);
  const Cost unlimitedBound = standing.bound();
  if (standing.isSettled()) return {std::move(point), unlimitedBound, unlimitedBound};
  if (!standing.hasFit()) {
    point = priced.findLeanest(std::move(point), first);
    if (!standing.hasFit()) return {std::move(point), standing.bound(), unlimitedBound};
    Effort pricing(schedule.isExact ? options.steps / 4 : 0, options);
    priced.priceMemory(schedule.isExact ? kExactPricingRounds : kInexactPricingRounds, pricing);
  }
  if (!standing.isSettled()) standing.offer(polished(problem, standing.best(), standing.limit()));
  Effort effort(stepsAllowed(problem, schedule, options), options);
  Effort sweeping = effort.share(schedule.isExact ? options.steps * 0.75
                                                  : std::min(options.steps, kMostInexactSweep));
  priced.closeGap(sweeping);
  if (!standing.isSettled()) improveAnytime(problem, standing, effort);
  return {standing.best(), standing.bound(), unlimitedBound};
}

}  // namespace

Solution solve(const Problem& problem, const Options& options) {
  Schedule schedule = scheduleFor(problem, options.mergeLimit);
  // Joining makes a graph narrower, but equal blocks then no longer share their work.
  const std::optional<Part> joined = schedule.isExact ? std::nullopt : withTiesJoined(problem);
  if (!joined) return search(problem, std::move(schedule), options);
  Solution solution =
      search(joined->problem, scheduleFor(joined->problem, options.mergeLimit), options);
  solution.point = evaluate(problem, joined->lifted(solution.point.choices));
  return solution;
}

}  // namespace partita::solver

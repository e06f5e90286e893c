#include "strategy/solver/priced_search.h"

#include <numeric>

#include "strategy/solver/local_search.h"

namespace partita::solver {
namespace {

constexpr int kLeanRounds = 6;
constexpr double kMostLeanSteps = 1e9;
constexpr int kMostPricingRounds = 200;
constexpr size_t kMostGuides = 8;
constexpr size_t kMostEntriesOfGuides = 1 << 24;
constexpr size_t kFirstWidth = 8;
constexpr size_t kMostWidth = 1 << 17;
constexpr size_t kMostTrail = 1 << 25;

// Down to a power of two. Blocks whose bytes live for unequal times can then still share their
// work.
double coarsened(double price) { return price > 0 ? std::exp2(std::ilogb(price)) : 0; }

bool isLeaner(const Point& a, const Point& b) {
  return std::pair(a.cost == kInfinite, a.peak) < std::pair(b.cost == kInfinite, b.peak);
}

bool widen(size_t& width, const EliminationOrder& ordering) {
  width *= 4;
  return width <= kMostWidth && width * ordering.buckets.size() <= kMostTrail;
}

}  // namespace

Point PricedSearch::relax(const Prices& prices, Effort& effort) {
  forgetWeakGuides();
  const Elimination& guide =
      *guides_.emplace_back(std::make_unique<Elimination>(problem_, ordering_, prices));
  effort.spend(guide.steps());
  Point point = evaluate(problem_, guide.bestChoices());
  market_.add(point);
  standing_.offer(point);
  standing_.raiseBound(guide.boundWithin(standing_.limit()));
  return point;
}

// The first, which has no prices, bounds partial points with memory to spare, so it goes last.
void PricedSearch::forgetWeakGuides() {
  const auto entries = [&] {
    size_t count = 0;
    for (const auto& guide : guides_) count += guide->entries();
    return count;
  };
  while (guides_.size() >= kMostGuides ||
         (guides_.size() > 1 && entries() > kMostEntriesOfGuides)) {
    const auto first = guides_.begin() + (guides_.size() > 2 ? 1 : 0);
    guides_.erase(!standing_.hasFit()
                      ? first
                      : std::ranges::min_element(first, guides_.end(), {}, [&](const auto& guide) {
                          return guide->boundWithin(standing_.limit());
                        }));
  }
}

Prices PricedSearch::pricesAt(const std::vector<double>& watchPrices) const {
  return {market_.termPrices(watchPrices),
          std::accumulate(watchPrices.begin(), watchPrices.end(), 0.0)};
}

SweepResult PricedSearch::sweepFor(const SweepGoal& goal, Effort& effort) const {
  std::vector<const Elimination*> guides;
  for (auto guide = guides_.rbegin(); guide != guides_.rend(); ++guide)
    guides.push_back(guide->get());
  return sweep(problem_, ordering_, guides, market_.watches(), goal, effort);
}

Point PricedSearch::findCheapest(Effort& effort) { return relax(pricesAt({}), effort); }

Point PricedSearch::findLeanest(Point lean, Effort& effort) {
  // At this price one byte outweighs all costs.
  const Cost most = mostConceivableCost(problem_) + 1;
  Prices prices{{}, most};
  for (const Term& term : problem_.terms) {
    const double share = static_cast<double>(term.end - term.begin) / problem_.moments;
    prices.ofBytes.push_back(most * coarsened(share));
  }
  double leastPeak = 0;
  for (int round = 0; round < kLeanRounds; ++round) {
    const Point point = relax(prices, effort);
    leastPeak = std::max(leastPeak, guides_.back()->boundWithin(0) / most);
    if (round == 0) guides_.pop_back();  // It prices moments that are not watched.
    if (isLeaner(point, lean)) lean = point;
    if (standing_.bound() >= most) standing_.raiseBound(kInfinite);
    if (standing_.hasFit() || (standing_.isSettled() && !standing_.options().needsLeanest))
      return lean;
    if (market_.points().empty()) break;
    Quote quote = market_.quoteLeanest(effort);
    if (quote.promise <= leastPeak + 1) break;
    for (double& price : quote.prices) price *= most;
    prices = pricesAt(quote.prices);
  }
  Effort own(std::min(standing_.options().steps, kMostLeanSteps), standing_.options());
  return sweepLeaner(std::move(lean), most, own);
}

Point PricedSearch::sweepLeaner(Point lean, Cost most, Effort& effort) {
  // A tolerance above all costs leaves only memory in the fronts.
  SweepGoal goal{.costToBeat = most, .tolerance = kInfinite, .width = kFirstWidth};
  market_.watchPeakOf(lean);
  while (!standing_.hasFit() && !effort.isSpent()) {
    goal.memoryLimit = lean.cost < kInfinite ? lean.peak - 1 : Options().memoryLimit;
    const SweepResult result = sweepFor(goal, effort);
    if (result.isComplete && result.finalists.empty()) {
      standing_.raiseBound(kInfinite);
      break;
    }
    bool hasLearnt = false;
    for (const Choices& choices : result.finalists) {
      const Point point = evaluate(problem_, choices);
      if (isLeaner(point, lean)) {
        lean = point;
        hasLearnt = true;
      }
      hasLearnt = hasLearnt || market_.watchPeakOf(point);
    }
    standing_.offer(lean);
    if (!hasLearnt && !widen(goal.width, ordering_)) break;
  }
  return lean;
}

void PricedSearch::priceMemory(int rounds, Effort& effort) {
  market_.add(standing_.best());
  for (int round = 0; round < kMostPricingRounds && !standing_.isSettled(); ++round) {
    if (effort.isLate() || (round >= rounds && effort.isSpent())) break;
    const Quote quote = market_.quoteCheapest(standing_.best(), standing_.limit(), effort);
    const double precision = std::max(1e-7, standing_.options().gap / 8) * quote.promise;
    if (quote.promise <= standing_.bound() + precision) break;
    const Prices prices = pricesAt(quote.prices);
    const Point point = relax(prices, effort);
    // Only an inexact ordering can fail to bring a point that betters the blend.
    double priced = point.cost - prices.ofLimit * static_cast<double>(standing_.limit());
    for (size_t at = 0; at < quote.prices.size(); ++at)
      priced += quote.prices[at] * market_.watches()[at].meanOf(point);
    if (priced >= quote.promise - precision) break;
  }
  spliceAcrossLimit();
}

void PricedSearch::spliceAcrossLimit() {
  constexpr int kMostSplices = 6;
  const std::vector<Point>& points = market_.points();
  const auto fitting = std::ranges::find_if(
      points.rbegin(), points.rend(), [&](const Point& point) { return standing_.fits(point); });
  int splices = 0;
  for (auto point = points.rbegin(); point != points.rend() && splices < kMostSplices; ++point) {
    if (standing_.isSettled()) return;
    if (point->cost >= standing_.best().cost) continue;
    standing_.offer(
        spliced(problem_, splices++ == 0 ? *fitting : standing_.best(), *point, standing_.limit()));
  }
}

void PricedSearch::closeGap(Effort& effort) {
  SweepGoal goal{.memoryLimit = standing_.limit(), .width = kFirstWidth};
  while (!standing_.isSettled() && !effort.isSpent()) {
    // Half of the gap goes to thinning, and half to passing over small gains.
    const Cost toBeat = standing_.costToBeat();
    goal.tolerance = std::floor((toBeat - toBeat / (1 + standing_.options().gap)) / 2);
    goal.costToBeat = toBeat - goal.tolerance;
    const double before = effort.spent();
    const SweepResult result = sweepFor(goal, effort);
    bool isWatchingMore = false;
    for (const Choices& choices : result.finalists) {
      const Point point = evaluate(problem_, choices);
      standing_.offer(point);
      if (standing_.fits(point)) break;
      isWatchingMore = isWatchingMore || market_.watchPeakOf(point);
    }
    standing_.raiseBound(result.bound);
    if (isWatchingMore) continue;
    const bool canAffordWider = effort.left() > effort.spent() - before;
    if (result.isComplete || !canAffordWider || !widen(goal.width, ordering_)) return;
  }
}

}  // namespace partita::solver

#include "strategy/solver/solver.h"

#include <algorithm>
#include <cmath>
#include <memory>

#include "strategy/solver/branch_and_bound.h"
#include "strategy/solver/local_search.h"

namespace partita::solver {
namespace {

// Past this much work, a schedule that only gives a bound anyway is made coarser.
constexpr double kMostInexactWork = 3e8;
constexpr double kCoarseMergeLimit = 1 << 16;
constexpr int kLeanRounds = 4;
constexpr int kPricingRounds = 24;

// How the price of memory is shared among the moments. It adds up to 1.
using Shares = std::vector<double>;

// Equal shares for the moments near the peak, so that equal blocks get equal prices.
Shares sharesAtPeak(const Point& point) {
  const int64_t near = point.peak - (point.peak - std::ranges::min(point.bytes)) / 64;
  const auto isNear = [&](int64_t bytes) { return bytes >= near; };
  const double share = 1.0 / static_cast<double>(std::ranges::count_if(point.bytes, isNear));
  Shares shares;
  for (int64_t bytes : point.bytes) shares.push_back(isNear(bytes) ? share : 0);
  return shares;
}

void moveTowardsPeak(Shares& shares, const Point& point) {
  const Shares target = sharesAtPeak(point);
  for (size_t at = 0; at < shares.size(); ++at) shares[at] = (shares[at] + target[at]) / 2;
}

double bytesBy(const Shares& shares, const Point& point) {
  double bytes = 0;
  for (size_t at = 0; at < shares.size(); ++at) bytes += shares[at] * point.bytes[at];
  return bytes;
}

// Down to a power of two. Blocks whose bytes live for unequal times can then still share their
// work.
double coarsened(double price) { return price > 0 ? std::exp2(std::ilogb(price)) : 0; }

Schedule affordableSchedule(const Problem& problem, double mergeLimit) {
  Schedule schedule = scheduleFor(problem, mergeLimit);
  if (schedule.isExact || schedule.work <= kMostInexactWork) return schedule;
  return scheduleFor(problem, std::min(mergeLimit, kCoarseMergeLimit));
}

class Search {
 public:
  Search(const Problem& problem, const Options& options)
      : problem_(problem),
        options_(options),
        schedule_(affordableSchedule(problem, options.mergeLimit)) {}

  Solution run() {
    Point cheapest = relax(Shares(problem_.moments), 0);
    const Cost unlimitedBound = bound_;
    Point best = improve(std::move(cheapest));
    return {std::move(best), bound_, unlimitedBound};
  }

 private:
  Point improve(Point cheapest) {
    if (bound_ >= options_.cutoff || (fits(cheapest) && cheapest.cost <= bound_)) return cheapest;
    if (fits(cheapest)) {
      best_ = std::move(cheapest);
    } else {
      best_ = leanest(cheapest);
      if (!fits(best_)) return std::move(best_);
      priceMemory(std::move(cheapest));
    }
    if (bound_ < options_.cutoff) closeGap();
    return std::move(best_);
  }

  bool fits(const Point& point) const { return point.peak <= options_.memoryLimit; }

  Prices pricesFor(const Shares& shares, double price, double costWeight) const {
    Prices prices{costWeight};
    // Rounded down so that the sums are exact, and equal blocks get equal prices.
    constexpr double kUnits = 0x1p48;
    Shares before{0};
    for (double share : shares)
      before.push_back(before.back() + std::floor(share * kUnits) / kUnits);
    for (const Term& term : problem_.terms) {
      const bool isLasting = term.end - term.begin == problem_.moments;
      prices.ofBytes.push_back(price * (isLasting ? 1 : before[term.end] - before[term.begin]));
    }
    return prices;
  }

  // Lagrange's relaxation: any price gives a bound. Keeps the elimination with the best one.
  Point relax(const Shares& shares, double price) {
    auto elimination =
        std::make_unique<Elimination>(problem_, schedule_, pricesFor(shares, price, 1));
    Point point = evaluate(problem_, elimination->bestChoices());
    constexpr double kRounding = 1e-12;
    const double priceOfLimit =
        price * static_cast<double>(options_.memoryLimit) * (1 + kRounding) +
        (price > 0 ? elimination->bound() * kRounding : 0);
    const Cost bound = std::ceil(elimination->bound() - priceOfLimit);
    if (!guide_ || bound > bound_) {
      bound_ = bound;
      priceOfLimit_ = priceOfLimit;
      guide_ = std::move(elimination);
    }
    return point;
  }

  // The limit only says when to stop, so the peak of a point that misses it is one that can be met.
  Point leanest(Point lean) const {
    Cost most = 1;
    for (const Term& term : problem_.terms)
      most += std::ranges::max(problem_.tables[term.table].costs);
    Shares shares(problem_.moments, 1.0 / problem_.moments);
    for (int round = 0; round < kLeanRounds; ++round) {
      Prices prices = pricesFor(shares, 1, 1 / most);
      for (double& price : prices.ofBytes) price = coarsened(price);
      const Elimination elimination(problem_, schedule_, prices);
      const Point point = evaluate(problem_, elimination.bestChoices());
      if (point.peak < lean.peak) lean = point;
      int64_t steps = round + 1 == kLeanRounds ? options_.branchingSteps : 0;
      while (!fits(lean) && steps > 0) {
        const BranchingGoal goal{.memoryLimit = lean.peak - 1, .stopsAtFirst = true};
        Point leaner = branchAndBound(problem_, schedule_, elimination, goal, steps).best;
        if (leaner.choices.empty()) break;
        lean = std::move(leaner);
      }
      if (fits(lean)) break;
      moveTowardsPeak(shares, point);
    }
    return lean;
  }

  // Tries the price at which a point that fits and a cheaper one that does not are equally good,
  // until nothing lies between them.
  void priceMemory(Point cheaper) {
    Point fitting = best_;
    Shares shares = sharesAtPeak(cheaper);
    const auto limit = static_cast<double>(options_.memoryLimit);
    for (int round = 0; round < kPricingRounds && bound_ < std::min(best_.cost, options_.cutoff);
         ++round) {
      keepIfBetter(spliced(problem_, fitting, cheaper, options_.memoryLimit));
      if (bytesBy(shares, cheaper) <= limit) {
        moveTowardsPeak(shares, cheaper);
        if (bytesBy(shares, cheaper) <= limit) continue;
      }
      const double saved = bytesBy(shares, cheaper) - bytesBy(shares, fitting);
      if (saved <= 0 || fitting.cost <= cheaper.cost) return;
      const double price = (fitting.cost - cheaper.cost) / saved;
      Point point = relax(shares, price);
      const double gain =
          cheaper.cost - point.cost + price * (bytesBy(shares, cheaper) - bytesBy(shares, point));
      if (fits(point)) keepIfBetter(point);
      if (gain <= 1e-9 * fitting.cost) return;
      (fits(point) ? fitting : cheaper) = std::move(point);
    }
  }

  void keepIfBetter(Point point) {
    if (point.cost < best_.cost) best_ = std::move(point);
  }

  void closeGap() {
    if (!schedule_.isExact)
      best_ = rechosenByForests(problem_, std::move(best_), options_.memoryLimit);
    best_ = polished(problem_, std::move(best_), options_.memoryLimit);
    int64_t steps = options_.branchingSteps;
    auto [point, isComplete] = branchAndBound(
        problem_, schedule_, *guide_, {options_.memoryLimit, best_.cost, priceOfLimit_}, steps);
    keepIfBetter(std::move(point));
    if (isComplete) bound_ = best_.cost;
  }

  const Problem& problem_;
  const Options& options_;
  Schedule schedule_;
  Point best_;
  Cost bound_ = 0;
  std::unique_ptr<Elimination> guide_;
  double priceOfLimit_ = 0;
};

}  // namespace

Solution solve(const Problem& problem, const Options& options) {
  return Search(problem, options).run();
}

}  // namespace partita::solver

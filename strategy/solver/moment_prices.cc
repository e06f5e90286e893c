#include "strategy/solver/moment_prices.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace partita::solver {
namespace {

// The share of the cost that the limit is first priced at.
constexpr double kFirstShare = 1e-4;
// A move is relative to the moment's recent swings, as a fraction of the limit. A point can be
// many times over the limit but only once under it, so excesses are cut off.
constexpr double kSwingWeight = 0.1;
constexpr double kLeastSwing = 0.02;
constexpr double kMostExcess = 1;
constexpr double kMostSwings = 3;

}  // namespace

Prices MomentPrices::ofTerms(const Problem& problem) const {
  // Rounded down to whole grains, so that sums and their differences are exact.
  const double total = std::accumulate(prices_.begin(), prices_.end(), 0.0);
  const double grain = total > 0 ? std::ldexp(1, std::ilogb(total) - 48) : 1;
  std::vector<double> before{0};
  for (double price : prices_) before.push_back(before.back() + std::floor(price / grain) * grain);
  Prices prices{{}, before.back()};
  for (const Term& term : problem.terms)
    prices.ofBytes.push_back(before[term.end] - before[term.begin]);
  return prices;
}

void MomentPrices::follow(const Point& point, Cost cost, double pace) {
  const double first = kFirstShare * (cost + 1) / limit_ / static_cast<double>(prices_.size());
  for (size_t at = 0; at < prices_.size(); ++at) {
    const double excess =
        std::min(static_cast<double>(point.bytes[at] + 1) / limit_ - 1, kMostExcess);
    swings_[at] += kSwingWeight * (std::abs(excess) - swings_[at]);
    const double move =
        pace * std::clamp(excess / (swings_[at] + kLeastSwing), -kMostSwings, kMostSwings);
    if (move > 0) {
      prices_[at] = std::max(prices_[at], first) * (1 + move);
    } else {
      prices_[at] = prices_[at] < first ? 0 : prices_[at] / (1 - move);
    }
  }
}

void MomentPrices::carryInto(const Part& part) {
  std::vector<double> prices(part.problem.moments);
  std::vector<double> swings(part.problem.moments);
  for (size_t at = 0; at < prices_.size(); ++at) {
    if (part.moments[at] < 0) continue;
    prices[part.moments[at]] += prices_[at];
    swings[part.moments[at]] = swings_[at];
  }
  prices_ = std::move(prices);
  swings_ = std::move(swings);
}

}  // namespace partita::solver

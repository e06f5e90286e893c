#include "strategy/solver/market.h"

#include <numeric>

#include "strategy/solver/simplex.h"

namespace partita::solver {
namespace {

constexpr double kSameHeight = 1e-9;
constexpr size_t kMostWatches = 200;

double sumOf(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

}  // namespace

Watch::Watch(const std::vector<double>& bytes) : before_{0} {
  const double peak = std::ranges::max(bytes) * (1 - kSameHeight);
  for (size_t moment = 0; moment < bytes.size(); ++moment) {
    if (bytes[moment] >= peak) moments_.push_back(static_cast<int>(moment));
    before_.push_back(static_cast<int>(moments_.size()));
  }
}

double Watch::meanOf(const Point& point) const {
  double bytes = 0;
  for (int moment : moments_) bytes += static_cast<double>(point.bytes[moment]);
  return bytes / size();
}

void Market::add(const Point& point) {
  if (point.cost == kInfinite) return;
  points_.push_back(point);
  for (size_t at = 0; at < watches_.size(); ++at) means_[at].push_back(watches_[at].meanOf(point));
}

bool Market::watch(Watch watch) {
  if (watches_.size() == kMostWatches || std::ranges::count(watches_, watch) > 0) return false;
  means_.emplace_back();
  for (const Point& point : points_) means_.back().push_back(watch.meanOf(point));
  watches_.push_back(std::move(watch));
  return true;
}

bool Market::watchPeakOf(const Point& point) {
  std::vector<double> marks(problem_.moments);
  marks[std::ranges::max_element(point.bytes) - point.bytes.begin()] = 1;
  return watch(Watch(marks));
}

bool Market::watchExcess(const std::vector<double>& shares, const Point& rest, double height,
                         Effort& effort) {
  std::vector<double> bytes(problem_.moments);
  const auto blendIn = [&](const Point& point, double share) {
    if (share <= 0) return;
    for (size_t at = 0; at < bytes.size(); ++at)
      bytes[at] += share * static_cast<double>(point.bytes[at]);
    effort.spend(problem_.moments);
  };
  for (size_t at = 0; at < shares.size(); ++at) blendIn(points_[at], shares[at]);
  blendIn(rest, 1 - sumOf(shares));
  return std::ranges::max(bytes) > height * (1 + 4 * kSameHeight) && watch(Watch(bytes));
}

Quote Market::quoteLeanest(Effort& effort) {
  const Point& lean = *std::ranges::min_element(points_, {}, &Point::peak);
  const double unit = static_cast<double>(lean.peak) + 1;
  if (watches_.empty()) watch(Watch({lean.bytes.begin(), lean.bytes.end()}));
  // As many points as fit under one unit. Each is a unit higher than it is, so that none is empty.
  for (;;) {
    LinearProgram program{std::vector<double>(points_.size(), 1), means_,
                          std::vector<double>(watches_.size(), 1)};
    for (std::vector<double>& row : program.rows) {
      for (double& mean : row) mean = mean / unit + 1;
    }
    auto [shares, prices, steps] = maximise(std::move(program));
    effort.spend(steps);
    const double count = sumOf(shares);
    const double total = sumOf(prices);
    for (double& share : shares) share /= count;
    for (double& price : prices) price /= total;
    const double peak = (1 / count - 1) * unit;
    if (!watchExcess(shares, lean, peak, effort)) return {std::move(prices), peak};
  }
}

Quote Market::quoteCheapest(const Point& fitting, int64_t limit, Effort& effort) {
  const auto height = static_cast<double>(limit);
  const double unitOfBytes = height + 1;
  const double unitOfCost = fitting.cost + 1;
  // How much of `fitting` to trade for each other point.
  LinearProgram program{{}, {std::vector<double>(points_.size(), 1)}, {1}};
  for (const Point& point : points_)
    program.gains.push_back((fitting.cost - point.cost) / unitOfCost);
  for (;;) {
    for (size_t at = program.rows.size() - 1; at < watches_.size(); ++at) {
      const double held = watches_[at].meanOf(fitting);
      program.rows.push_back(means_[at]);
      for (double& mean : program.rows.back()) mean = (mean - held) / unitOfBytes;
      program.room.push_back(std::max(0.0, height - held) / unitOfBytes);
    }
    const auto [shares, prices, steps] = maximise(program);
    effort.spend(steps);
    if (watchExcess(shares, fitting, height, effort)) continue;
    Quote quote{{prices.begin() + 1, prices.end()}, fitting.cost};
    for (double& price : quote.prices) price *= unitOfCost / unitOfBytes;
    for (size_t at = 0; at < shares.size(); ++at)
      quote.promise -= shares[at] * program.gains[at] * unitOfCost;
    return quote;
  }
}

std::vector<double> Market::termPrices(const std::vector<double>& watchPrices) const {
  std::vector<double> prices(problem_.terms.size());
  for (size_t at = 0; at < watchPrices.size(); ++at) {
    if (watchPrices[at] == 0) continue;
    const double price = watchPrices[at] / watches_[at].size();
    for (size_t term = 0; term < prices.size(); ++term)
      prices[term] += price * watches_[at].overlap(problem_.terms[term]);
  }
  return prices;
}

}  // namespace partita::solver

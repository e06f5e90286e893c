#pragma once

// Finds prices for memory, by Kelley's cutting planes: the best blend of the points seen so far is
// a linear program, and its dual is the price to try next.

#include "strategy/solver/standing.h"

namespace partita::solver {

// Moments whose mean bytes are held to the limit. Those that peak together, as in equal blocks, are
// watched together, so that they get equal prices.
class Watch {
 public:
  // The moments at which `bytes` are highest.
  explicit Watch(const std::vector<double>& bytes);

  bool operator==(const Watch&) const = default;
  int size() const { return before_.back(); }
  // How many of the moments the term holds its bytes at.
  int overlap(const Term& term) const { return before_[term.end] - before_[term.begin]; }
  double meanOf(const Point& point) const;

 private:
  std::vector<int> moments_;
  std::vector<int> before_;  // For each moment, how many watched ones come earlier.
};

struct Quote {
  std::vector<double> prices;  // Of a byte, one a watch.
  double promise = 0;          // What the blend comes to. No prices give a bound above it.
};

class Market {
 public:
  explicit Market(const Problem& problem) : problem_(problem) {}

  void add(const Point& point);
  const std::vector<Point>& points() const { return points_; }
  const std::vector<Watch>& watches() const { return watches_; }
  // Watches the first moment of the point's peak by itself. False if that is not new.
  bool watchPeakOf(const Point& point);

  // For the blend with the lowest peak. The prices add up to 1.
  Quote quoteLeanest(Effort& effort);
  // For the cheapest blend within the limit. `fitting` must be within it.
  Quote quoteCheapest(const Point& fitting, int64_t limit, Effort& effort);

  std::vector<double> termPrices(const std::vector<double>& watchPrices) const;

 private:
  bool watch(Watch watch);
  // Adds a watch if the blend, with `rest` for what its shares leave, is anywhere above `height`.
  bool watchExcess(const std::vector<double>& shares, const Point& rest, double height,
                   Effort& effort);

  const Problem& problem_;
  std::vector<Point> points_;
  std::vector<Watch> watches_;
  std::vector<std::vector<double>> means_;  // By watch and point.
};

}  // namespace partita::solver

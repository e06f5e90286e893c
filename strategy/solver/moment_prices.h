#pragma once

#include "strategy/solver/elimination.h"
#include "strategy/solver/part.h"

namespace partita::solver {

// A price for the bytes of each moment. It rises while points are over the limit there, and falls
// while they are under. Prices span many orders of magnitude, so they move by factors.
class MomentPrices {
 public:
  MomentPrices(int moments, int64_t memoryLimit)
      : limit_(static_cast<double>(memoryLimit) + 1), prices_(moments), swings_(moments) {}

  Prices ofTerms(const Problem& problem) const;
  // `pace` is about the fraction by which they move. `cost` sets the scale of a first price.
  void follow(const Point& point, Cost cost, double pace);
  void carryInto(const Part& part);

 private:
  double limit_;
  std::vector<double> prices_;
  std::vector<double> swings_;  // How far from the limit each moment has lately been.
};

}  // namespace partita::solver

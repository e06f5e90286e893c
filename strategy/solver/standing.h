#pragma once

// What all of the solver's methods share: the work that is left, the best point and the bound.

#include <algorithm>
#include <cmath>

#include "strategy/solver/solver.h"

namespace partita::solver {

class Effort {
 public:
  Effort(double steps, const Options& options) : allowed_(steps), deadline_(options.deadline) {}

  // At most `steps` of this effort. What the share spends, this one spends too.
  Effort share(double steps) {
    Effort share = *this;
    share.allowed_ = std::min(left(), steps);
    share.spent_ = 0;
    share.whole_ = this;
    return share;
  }
  void spend(double steps) {
    spent_ += steps;
    if (whole_) whole_->spend(steps);
  }
  double spent() const { return spent_; }
  double left() const { return allowed_ - spent_; }
  bool isLate() const { return deadline_ && std::chrono::steady_clock::now() >= *deadline_; }
  bool isSpent() const { return left() <= 0 || isLate(); }

 private:
  double allowed_;
  double spent_ = 0;
  std::optional<std::chrono::steady_clock::time_point> deadline_;
  Effort* whole_ = nullptr;
};

class Standing {
 public:
  explicit Standing(Options options) : options_(std::move(options)) {}

  const Options& options() const { return options_; }
  int64_t limit() const { return options_.memoryLimit; }
  bool fits(const Point& point) const { return point.peak <= limit() && point.cost < kInfinite; }

  bool hasFit() const { return best_.cost < kInfinite; }
  const Point& best() const { return best_; }
  Cost bound() const { return bound_; }
  Cost costToBeat() const { return std::min(best_.cost, options_.cutoff); }
  bool isSettled() const { return bound_ * (1 + options_.gap) >= costToBeat(); }

  // Says whether the point is the new best.
  bool offer(const Point& point) {
    if (!fits(point) || point.cost >= best_.cost) return false;
    best_ = point;
    report();
    return true;
  }
  void raiseBound(double bound) {
    bound = std::min(std::ceil(bound), best_.cost);
    if (!(bound > bound_)) return;
    bound_ = bound;
    report();
  }

 private:
  void report() const {
    if (options_.progress) options_.progress({best_.cost, bound_});
  }

  Options options_;
  Point best_;
  Cost bound_ = 0;
};

}  // namespace partita::solver

#pragma once

// The step time is the largest of several linear costs, and memory must fit at every moment of
// every stage. The solver gets one of those costs and a few of those moments, which bounds the
// whole from below. Each round adds what its answer showed to matter.

#include "passes/plan/pricing/priced_space.h"
#include "strategy/solver/solver.h"

namespace partita::passes {

// How far above its bound the search of one space may stop.
constexpr double kSolverGap = 0.002;

class Refinement {
 public:
  struct Answer {
    solver::Choices choices;  // Empty until there are some.
    solver::Cost cost = solver::kInfinite;
    int64_t peak = std::numeric_limits<int64_t>::max();
  };

  Refinement() = default;
  // With `watchesAll`, memory that binds is watched at all moments at once. That suits a graph with
  // many equal blocks, whose peak would move from one to the next.
  Refinement(const PricedSpace& priced, const StageLoads& loads, bool watchesAll);

  // A round towards the fastest choices within the options' memory limit.
  void hasten(const PricedSpace& priced, const StageLoads& loads, solver::Options options);
  // A round towards the choices that need least memory.
  void lighten(const PricedSpace& priced, const StageLoads& loads, solver::Options options);
  // For more work within the same limit. Each split of the experts is then solved by itself.
  void goOn() {
    isDone_ = false;
    takesCases_ = true;
  }
  // For another limit.
  void reopen();

  // Further rounds would find nothing better.
  bool isDone() const { return isDone_; }
  const Answer& answer() const { return answer_; }
  solver::Cost leastCost() const { return leastCost_; }
  int64_t leastPeak() const { return leastPeak_; }

 private:
  void watch(const PricedSpace& priced, const std::vector<Peak>& peaks, int64_t limit);

  ByPart weights_;
  bool hasQuickWeights_ = true;
  std::vector<StageMoment> watched_;
  int lazyWatches_ = 0;  // That are left.
  int reweighings_ = 0;
  bool isDone_ = false, takesCases_ = false;
  Answer answer_;
  solver::Cost leastCost_ = 0;
  int64_t leastPeak_ = 0;
};

}  // namespace partita::passes

#include "passes/plan/search/refinement.h"

#include "strategy/solver/cases.h"

namespace partita::passes {
namespace {

constexpr int kLazyWatches = 12;
constexpr int kMostReweighings = 6;

}  // namespace

Refinement::Refinement(const PricedSpace& priced, const StageLoads& loads, bool watchesAll)
    : weights_(loads.leastWeightsAt(priced.leastCosts())),
      lazyWatches_(watchesAll ? 0 : kLazyWatches),
      leastCost_(priced.leastCostWith(weights_)),
      leastPeak_(priced.leastPeakWith(loads)) {}

void Refinement::watch(const PricedSpace& priced, const std::vector<Peak>& peaks, int64_t limit) {
  if (lazyWatches_ > 0) {
    --lazyWatches_;
    watched_.push_back(peaks.front().at);
  } else {
    for (const Peak& peak : peaks) {
      for (auto [moment, mayPeak] : llvm::enumerate(priced.mayPeak)) {
        if (mayPeak && peak.bytes > limit)
          watched_.push_back({peak.at.stage, static_cast<int>(moment)});
      }
    }
  }
  llvm::sort(watched_);
  watched_.erase(llvm::unique(watched_), watched_.end());
}

void Refinement::hasten(const PricedSpace& priced, const StageLoads& loads,
                        solver::Options options) {
  if (std::exchange(hasQuickWeights_, false)) {
    weights_ = loads.weightsAt(priced.leastCosts());
    // That is often news enough, and far quicker than a round.
    const solver::Cost before =
        std::exchange(leastCost_, std::max(leastCost_, priced.leastCostWith(weights_)));
    if (leastCost_ > before) return;
  }
  const int64_t limit = options.memoryLimit;
  if (watched_.empty()) options.memoryLimit = std::numeric_limits<int64_t>::max();
  options.gap = kSolverGap;
  options.needsLeanest = false;
  options.isFrugal = true;
  const solver::Problem problem = priced.problemFor(weights_, loads, watched_);
  solver::Solution solution = takesCases_ && priced.expertNode >= 0
                                  ? solver::solveByCases(problem, priced.expertNode, options)
                                  : solver::solve(problem, options);
  leastCost_ = std::max(leastCost_, solution.lowerBound);
  solver::Point& point = solution.point;
  if (point.choices.size() != priced.choiceCounts.size() || point.peak > options.memoryLimit) {
    isDone_ = true;
    return;
  }
  const std::vector<Peak> peaks = priced.peaksOf(point.choices, loads);
  if (peaks.front().bytes > limit) {
    watch(priced, peaks, limit);
    return;
  }

  const ByPart costs = priced.costsOf(point.choices);
  const ByPart tight = loads.weightsAt(costs);
  const solver::Cost cost = tight.dot(costs);
  // If the weights were those of another stage than the slowest, the solver missed some time.
  isDone_ = cost <= weights_.dot(costs) * (1 + kSolverGap / 4) || reweighings_ == kMostReweighings;
  if (cost < answer_.cost) answer_ = {std::move(point.choices), cost, peaks.front().bytes};
  if (isDone_) return;
  // Where two stages take turns to be the slowest, the best bound lies between them.
  if (reweighings_++ == 0) {
    weights_ = tight;
  } else {
    weights_.moveHalfwayTo(tight);
  }
}

void Refinement::lighten(const PricedSpace& priced, const StageLoads& loads,
                         solver::Options options) {
  if (watched_.empty()) {
    watch(priced, priced.peaksOf(solver::Choices(priced.choiceCounts.size()), loads), 0);
  }
  // No choices meet this limit, so the solver gives the leanest.
  options.memoryLimit = 1;
  options.isFrugal = true;
  solver::Point point = solver::solve(priced.problemFor(weights_, loads, watched_), options).point;
  leastPeak_ = std::max(leastPeak_, point.peak);
  const std::vector<Peak> peaks = priced.peaksOf(point.choices, loads);
  isDone_ = peaks.front().bytes <= point.peak;
  if (!isDone_) watch(priced, peaks, point.peak);
  if (peaks.front().bytes >= answer_.peak) return;
  const solver::Cost cost = loads.stepCostOf(priced.costsOf(point.choices));
  answer_ = {std::move(point.choices), cost, peaks.front().bytes};
}

void Refinement::reopen() {
  isDone_ = false;
  answer_ = {};
}

}  // namespace partita::passes

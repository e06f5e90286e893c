#include "passes/plan/planner.h"

#include "passes/plan/describe_plan.h"
#include "passes/plan/runners_up.h"
#include "passes/plan/zero.h"
#include "strategy/solver/solver.h"

namespace partita::passes {
namespace {

std::vector<SearchSpace> spacesFor(const Decisions& decisions, Catalog& catalog) {
  std::vector<SearchSpace> spaces;
  // First, so that it wins a tie.
  if (!decisions.alongSequence.empty()) {
    Decisions finer = decisions;
    for (const auto& [op, strategy] : std::exchange(finer.alongSequence, {}))
      finer.ops[op].axes = strategy;
    spaces = spacesFor(finer, catalog);
  }
  const bool isOpen = llvm::any_of(decisions.ops, std::mem_fn(&Decision::isOpen));
  for (const Grouping& grouping : isOpen ? groupingsOf(decisions.mesh) : std::vector<Grouping>(1)) {
    spaces.push_back(searchSpaceFor(decisions, grouping, catalog));
  }
  return spaces;
}

SearchSpace settle(SearchSpace space, const PricedSpace& priced, const solver::Point& point,
                   Catalog& catalog) {
  const auto choose = [&](std::vector<Catalog::ListId>& lists, const std::vector<int>& nodes) {
    for (auto [list, node] : llvm::zip(lists, nodes))
      list = catalog.listOf({catalog.list(list)[point.choices[node]]});
  };
  choose(space.ops, priced.opNodes);
  choose(space.values, priced.valueNodes);
  choose(space.optimizers, priced.valueNodes);
  return space;
}

}  // namespace

class Planner::Search {
 public:
  Search(Planner& planner, int64_t memoryLimit)
      : planner_(planner),
        pricer_(planner.pricer_),
        spaces_(spacesFor(planner.decisions_, pricer_.catalog())),
        options_{.memoryLimit = memoryLimit} {}

  bool hasFit() const { return options_.cutoff < solver::kInfinite; }
  solver::Cost bound() const { return bound_; }

  void tryJob(const std::optional<TrainingJob>& job) {
    std::optional<Step> step;
    for (size_t space = 0; space < spaces_.size(); ++space) {
      // Recomputing more only adds time.
      solver::Cost& least = unlimitedBounds_[{job ? *job->zero : 0, space}];
      if (least >= options_.cutoff) continue;
      if (!step) step = stepFor(job);
      const auto [tied, priced] = price(*step, space);
      if (const int64_t peak = solver::leastConceivablePeak(priced.problem);
          peak > options_.memoryLimit) {
        tooLarge_.push_back({peak, job, space});
      } else {
        least = solve(*step, tied, priced);
      }
    }
  }

  // For the message that says what would do.
  void findLeanest() {
    while (!tooLarge_.empty()) {
      const auto next = std::ranges::min_element(tooLarge_, {}, &Passed::leastPeak);
      if (next->leastPeak >= leastPeak_) return;
      const Step step = stepFor(next->job);
      const auto [tied, priced] = price(step, next->space);
      solve(step, tied, priced);
      tooLarge_.erase(next);
    }
  }

 private:
  struct Passed {
    int64_t leastPeak = 0;
    std::optional<TrainingJob> job;
    size_t space = 0;
  };

  Step stepFor(const std::optional<TrainingJob>& job) const {
    return job ? trainingStep(pricer_.graph(), *job, planner_.overlaps_)
               : inferenceStep(pricer_.graph());
  }

  std::pair<SearchSpace, PricedSpace> price(const Step& step, size_t index) {
    SearchSpace space = spaces_[index];
    if (step.job) tieParameters(planner_.decisions_, *step.job->zero, space, pricer_.catalog());
    PricedSpace priced = pricer_.price(step, space);
    return {std::move(space), std::move(priced)};
  }

  // Returns a bound that holds under any memory limit.
  solver::Cost solve(const Step& step, const SearchSpace& space, const PricedSpace& priced) {
    const auto [point, lowerBound, unlimitedBound] = solver::solve(priced.problem, options_);
    bound_ = std::min(bound_, lowerBound);
    const bool fits = point.peak <= options_.memoryLimit;
    if (fits ? point.cost < options_.cutoff : point.peak < leastPeak_) {
      if (fits) options_.cutoff = point.cost;
      leastPeak_ = std::min(leastPeak_, point.peak);
      planner_.step_ = step;
      planner_.settled_ = settle(space, priced, point, pricer_.catalog());
    }
    return unlimitedBound;
  }

  Planner& planner_;
  Pricer& pricer_;
  std::vector<SearchSpace> spaces_;
  solver::Options options_;
  solver::Cost bound_ = solver::kInfinite;
  int64_t leastPeak_ = std::numeric_limits<int64_t>::max();
  std::map<std::pair<int, size_t>, solver::Cost> unlimitedBounds_;  // By ZeRO stage and space.
  std::vector<Passed> tooLarge_;
};

Planner::Planner(Decisions decisions, const PlanRequest& request, Pricer& pricer)
    : decisions_(std::move(decisions)),
      overlaps_(request.overlaps && request.cluster.isGpu()),
      pricer_(pricer) {}

Plan Planner::search(const std::vector<TrainingJob>& jobs, int64_t memoryLimit, bool takesFirst) {
  Search search(*this, memoryLimit);
  if (jobs.empty()) search.tryJob(std::nullopt);
  for (const TrainingJob& job : jobs) {
    if (takesFirst && search.hasFit()) break;
    search.tryJob(job);
  }
  if (!search.hasFit()) search.findLeanest();
  Plan plan = describePlan(decisions_, step_, settled_, pricer_);
  // The solver may have charged twice for a reshard that two readers share.
  plan.search = {.lowerBoundSeconds = std::min(search.bound() / kCostsPerSecond, plan.stepSeconds)};
  return plan;
}

void Planner::addRunnersUp(Plan& plan) { passes::addRunnersUp(pricer_, step_, settled_, plan); }

}  // namespace partita::passes

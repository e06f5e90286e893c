// The joint search. Candidates wait in order of a lower bound, and the first is split or bounded
// more closely, until the first is a plan: none of the others can then beat it.

#include <cmath>

#include "base/error.h"
#include "passes/plan/model_work.h"
#include "passes/plan/planner.h"
#include "passes/plan/refinement.h"

namespace partita::passes {
namespace {

constexpr auto kProgressInterval = std::chrono::seconds(5);
// Bounds on memory are loose, so the hunt for the leanest plan takes its best after this many.
constexpr int kMostLeanRounds = 200;
constexpr int kOpen = -1;

// It is split in the order: setting; space and ZeRO stage; recomputation and loads. Until the last,
// `job` is the first that has its ZeRO stage.
struct Candidate {
  int64_t stages = 1, microbatches = 1;
  int job = kOpen, space = kOpen, loads = kOpen;
  double key = 0;  // A bound on its cost or its peak, or those of its answer.
  int64_t memoryLimit = 0;
  std::unique_ptr<Refinement> refinement;

  bool isPlan() const { return refinement && refinement->isDone(); }
  int depth() const {
    return (job != kOpen) + (loads != kOpen) + (refinement != nullptr) + isPlan();
  }
};

// A cutoff under which a tie with `cost` is still found. Above 2^53, adding one changes nothing.
solver::Cost justAbove(solver::Cost cost) {
  return std::max(cost + 1, std::nextafter(cost, solver::kInfinite));
}

struct IsLater {
  bool deepestFirst = false;

  auto turnOf(const Candidate& some) const {
    return std::tuple(deepestFirst ? -some.depth() : 0, some.key, some.stages, some.microbatches,
                      some.job, some.space, some.loads);
  }
  bool operator()(const Candidate& a, const Candidate& b) const { return turnOf(a) > turnOf(b); }
};

}  // namespace

class Planner::Search {
 public:
  Search(Planner& planner, Goal goal, const Jobs& jobs)
      : planner_(planner),
        context_(planner.context_),
        goal_(goal),
        jobs_(jobs),
        isHurried_(goal == Goal::Any) {}

  std::optional<Plan> run(const Shape& stageCounts, int64_t memoryLimit) {
    limit_ = goal_ == Goal::Leanest ? std::numeric_limits<int64_t>::max() : memoryLimit;
    for (int64_t stages : stageCounts) addSettings(stages);
    while (!queue_.empty()) {
      watchClock();
      std::ranges::pop_heap(queue_, isLater());
      Candidate next = std::move(queue_.back());
      queue_.pop_back();

      if (next.isPlan()) {
        if (std::optional<Plan> plan = accept(std::move(next))) return plan;
      } else if (next.refinement) {
        refine(std::move(next));
      } else if (next.loads != kOpen) {
        startRefining(std::move(next));
      } else if (next.job != kOpen) {
        splitByJobAndLoads(next);
      } else {
        splitBySpaceAndZero(next);
      }
    }
    return std::nullopt;
  }

 private:
  IsLater isLater() const { return {isHurried_}; }

  void push(Candidate candidate) {
    if (candidate.key == solver::kInfinite) return;
    queue_.push_back(std::move(candidate));
    std::ranges::push_heap(queue_, isLater());
  }

  Setting& settingOf(const Candidate& candidate) const {
    return planner_.settingFor(candidate.stages, candidate.microbatches);
  }

  void noteBound(solver::Cost bound) const {
    if (goal_ == Goal::Fastest) planner_.bound_ = std::min(planner_.bound_, bound);
  }

  // From now on the deepest candidate goes first, so the next plan that fits ends the search.
  void hurry() {
    noteBound(queue_.front().key);
    isHurried_ = true;
    std::ranges::make_heap(queue_, isLater());
  }

  void watchClock() {
    if (isHurried_) return;
    if (goal_ == Goal::Leanest) {
      if (rounds_ >= kMostLeanRounds) hurry();
      return;
    }
    const Clock::time_point now = Clock::now();
    if (planner_.deadline_ && now >= *planner_.deadline_) {
      planner_.ranOutOfTime_ = true;
      hurry();
    } else if (now - lastReport_ >= kProgressInterval) {
      lastReport_ = now;
      const solver::Cost least = std::min(planner_.bound_, queue_.front().key);
      context_.request().progress(
          concat("searching: no step can take under ", formatSeconds(least / kCostsPerSecond),
                 cutoff_ == solver::kInfinite
                     ? ", and no plan that fits is known yet"
                     : ", and the best so far takes " + formatSeconds(cutoff_ / kCostsPerSecond)));
    }
  }

  void addSettings(int64_t stages) {
    const PlanRequest& request = context_.request();
    const GraphFacts& whole = context_.model().whole();
    const bool hasRecipe = request.tensorParallel || request.contextParallel;
    // Otherwise each grouping, or each op, splits the batch in its own way.
    const bool isDecided = hasRecipe || request.mode != PlanMode::Auto;
    const int64_t slices = request.devices / stages / request.tensorParallel.value_or(1) /
                           request.contextParallel.value_or(1);
    const double busy = modelFlopsOf(whole) / static_cast<double>(request.devices) /
                        std::max(request.cluster.peakFlopsPerSecond(true),
                                 request.cluster.peakFlopsPerSecond(false));
    const Shape rounds = virtualStagesFor(context_.choices(), context_.units(), stages);
    for (int64_t microbatches : microbatchesFor(context_.choices(), whole)) {
      if (isDecided && !suitsBatch(context_.choices(), whole, stages, microbatches, slices))
        continue;
      const double bubble =
          static_cast<double>(stages - 1) / static_cast<double>(rounds.back() * microbatches);
      const double least = std::floor(busy * (1 + bubble) * kCostsPerSecond);
      push({stages, microbatches, kOpen, kOpen, kOpen, goal_ == Goal::Leanest ? 0 : least});
    }
  }

  // Whether a ZeRO stage that was left open does anything that an earlier one does not.
  bool isDistinct(const Candidate& candidate, const std::optional<TrainingJob>& job) const {
    const PlanRequest& request = context_.request();
    if (!job || request.training->zero || request.randomSeed || job->zero == 0) return true;
    if (candidate.stages == request.devices) return false;
    return job->zero != 2 || candidate.microbatches > 1 || candidate.stages > 1;
  }

  // Ascending, so by how much they recompute.
  std::vector<int> jobsLike(int job) const {
    std::vector<int> alike = ir::firstFactors(jobs_.size());
    std::erase_if(alike,
                  [&](int other) { return jobs_[job] && jobs_[job]->zero != jobs_[other]->zero; });
    return alike;
  }

  // Infinite if it cannot fit.
  double keyOf(solver::Cost cost, int64_t peak) const {
    if (goal_ == Goal::Leanest) return static_cast<double>(peak);
    return peak <= limit_ ? cost : solver::kInfinite;
  }

  void splitBySpaceAndZero(const Candidate& parent) {
    Setting& setting = settingOf(parent);
    for (int space = 0; space < static_cast<int>(setting.spaceCount()); ++space) {
      const std::vector<solver::Cost> costs = setting.leastProductCosts(space);
      for (int first = 0; first < std::ssize(jobs_); ++first) {
        const std::vector<int> alike = jobsLike(first);
        if (alike.front() != first || !isDistinct(parent, jobs_[first])) continue;
        double key = solver::kInfinite;
        for (int job : alike) {
          for (auto [cost, peak] : llvm::zip(costs, setting.leastPeaks(space, jobs_[job])))
            key = std::min(key, keyOf(cost, peak));
        }
        push({parent.stages, parent.microbatches, first, space, kOpen, std::max(parent.key, key)});
      }
    }
  }

  void splitByJobAndLoads(const Candidate& parent) {
    Setting& setting = settingOf(parent);
    std::vector<ByPart> weights;
    const std::vector<solver::Cost> costs =
        setting.roughCosts(parent.space, jobs_[parent.job], weights);
    const bool isPlain = !jobs_[parent.job] || jobs_[parent.job]->recompute == Recompute::None;
    for (int job : jobsLike(parent.job)) {
      const ByPart repeats = setting.leastRepeatCosts(parent.space, jobs_[job]);
      for (auto [loads, peak] : llvm::enumerate(setting.leastPeaks(parent.space, jobs_[job]))) {
        const double cost = costs[loads] + (isPlain ? std::floor(weights[loads].dot(repeats)) : 0);
        push({parent.stages, parent.microbatches, job, parent.space, static_cast<int>(loads),
              std::max(parent.key, keyOf(cost, peak)), limit_});
      }
    }
  }

  // A candidate's next step is often the very next of the search.
  const PricedSpace& pricedFor(const Candidate& candidate) {
    const std::tuple name(candidate.stages, candidate.microbatches, candidate.job, candidate.space);
    if (std::exchange(pricedName_, name) != name)
      priced_ = settingOf(candidate).price(candidate.space, jobs_[candidate.job]);
    return priced_;
  }

  void startRefining(Candidate candidate) {
    candidate.refinement = std::make_unique<Refinement>(
        pricedFor(candidate), settingOf(candidate).loads()[candidate.loads],
        context_.choices().grain != Grain::Folded);
    const Refinement& refinement = *candidate.refinement;
    const double key = keyOf(refinement.leastCost(), refinement.leastPeak());
    // Its cost is hardly above the rough one, so pushing it back would only price it twice.
    const bool goesOn = goal_ != Goal::Leanest && key < cutoff_;
    candidate.key = std::max(candidate.key, key);
    if (goesOn) {
      refine(std::move(candidate));
    } else {
      push(std::move(candidate));
    }
  }

  void refine(Candidate candidate) {
    ++rounds_;
    Refinement& refinement = *candidate.refinement;
    const PricedSpace& priced = pricedFor(candidate);
    const StageLoads& loads = settingOf(candidate).loads()[candidate.loads];
    if (goal_ == Goal::Leanest) {
      refinement.lighten(priced, loads, {});
      candidate.key = static_cast<double>(refinement.isDone() ? refinement.answer().peak
                                                              : refinement.leastPeak());
      push(std::move(candidate));
      return;
    }
    solver::Options options{.memoryLimit = candidate.memoryLimit, .cutoff = cutoff_};
    options.deadline = planner_.deadline_;
    refinement.hasten(priced, loads, options);
    candidate.key = std::max(candidate.key, refinement.leastCost());
    const solver::Cost cost = refinement.answer().cost;
    if (refinement.isDone()) {
      // Under a lowered limit the bound is no longer that of the whole space.
      if (candidate.memoryLimit == limit_) noteBound(candidate.key);
      if (cost == solver::kInfinite) refinement.reopen();
      candidate.key = cost == solver::kInfinite ? std::max(candidate.key, cutoff_) : cost;
    }
    cutoff_ = std::min(cutoff_, justAbove(cost));
    push(std::move(candidate));
  }

  // Folding may misjudge which of the neighbouring blocks' buffers are live together. The search
  // then goes on with that much less room for this candidate.
  std::optional<Plan> accept(Candidate candidate) {
    Setting& setting = settingOf(candidate);
    const Refinement::Answer& answer = candidate.refinement->answer();
    Plan plan = planner_.describe(setting, candidate.space, jobs_[candidate.job],
                                  setting.loads()[candidate.loads].pipeline(), answer.choices);
    if (plan.peakBytes.total() <= limit_) return plan;
    candidate.memoryLimit = answer.peak - (plan.peakBytes.total() - limit_);
    candidate.refinement->reopen();
    push(std::move(candidate));
    cutoff_ = solver::kInfinite;
    for (const Candidate& other : queue_) {
      if (other.refinement) cutoff_ = std::min(cutoff_, justAbove(other.refinement->answer().cost));
    }
    return std::nullopt;
  }

  Planner& planner_;
  SearchContext& context_;
  Goal goal_;
  const Jobs& jobs_;
  int64_t limit_ = 0;
  bool isHurried_;
  std::vector<Candidate> queue_;  // A heap.
  solver::Cost cutoff_ = solver::kInfinite;
  int rounds_ = 0;

  Clock::time_point lastReport_ = Clock::now();
  std::tuple<int64_t, int64_t, int, int> pricedName_;
  PricedSpace priced_;
};

std::optional<Plan> Planner::search(Goal goal, const Shape& stages, const Jobs& jobs,
                                    int64_t memoryLimit) {
  return Search(*this, goal, jobs).run(stages, memoryLimit);
}

}  // namespace partita::passes

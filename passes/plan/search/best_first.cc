// The joint search. Candidates wait in order of a lower bound, and the first is split or bounded
// more closely, until the first is a plan: none of the others can then beat it. Unusual candidates
// are set aside until the usual ones have given their best plan, so that there is a good one early.

#include <atomic>
#include <cmath>
#include <future>
#include <thread>

#include "base/support/error.h"
#include "passes/plan/facts/model_work.h"
#include "passes/plan/pricing/schedule_formulas.h"
#include "passes/plan/search/candidates.h"

namespace partita::passes {
namespace {

constexpr auto kProgressInterval = std::chrono::seconds(5);
// Bounds on memory are loose, so the hunt for the leanest plan takes its best after this many
// refinements.
constexpr int kMostLeanRefinements = 200;
// Out of time and with no plan at all, the search takes this many more steps towards one.
constexpr int kMostLateSteps = 24;
// Shares of a plan's memory.
constexpr double kFirstBackOff = 0.001, kMostBackOff = 0.1;
// The solver gets a second go at a few candidates whose bounds it left more than this share below
// the best plan.
constexpr double kLooseGap = 2 * kSolverGap;
constexpr int kMostSecondGoes = 4, kMostSecondGoesWithExperts = 16;
// Of a plan's estimate.
constexpr double kDisappointing = 1.03;
constexpr size_t kMostDisappointments = 2;
// One round advances a candidate for every so many that earlier rounds did. Some may turn out not
// to have needed it.
constexpr size_t kAdvancedForOneMore = 16;
constexpr size_t kFewestForThreads = 8, kFewestForLongProof = 500;

// Runs each of the jobs, the first ones first, on as many cores as there are.
void runEach(size_t jobs, llvm::function_ref<void(size_t)> run) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t job = next++; job < jobs; job = next++) run(job);
  };
  std::vector<std::future<void>> others;
  while (others.size() + 1 < std::min<size_t>(jobs, std::thread::hardware_concurrency()))
    others.push_back(std::async(std::launch::async | std::launch::deferred, work));
  work();
  for (std::future<void>& other : others) other.get();
}

struct IsLater {
  bool deepestFirst = false;

  auto turnOf(const Candidate& some) const {
    const int early = some.loads == Candidate::kOpen ? Candidate::kOpen : some.job;
    return std::tuple(deepestFirst ? -some.depth() : 0, some.key, some.stages, some.microbatches,
                      early, some.space, some.job, some.loads, some.width);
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
        limits_{.deadlines = isTimed() ? planner.deadlines_ : Deadlines()},
        setsAside_(goal == Goal::Fastest),
        isHurried_(goal == Goal::Any) {}

  std::optional<Plan> run(const Shape& stageCounts, int64_t memoryLimit) {
    if (std::optional<Plan> plan = search(stageCounts, memoryLimit)) keepIfFaster(*std::move(plan));
    for (const Candidate& some : queue_) noteBound(zeroOf(some), some.provedBound);
    // The caller scales the bound as the plan's finished step differs from its estimate.
    for (auto [zero, bound] : bounds_) {
      if (drifts_.contains(zero)) bound *= drifts_.at(zero) / drifts_.at(zeroOf(best_->training));
      planner_.bound_ = std::min(planner_.bound_, bound);
    }
    return std::move(best_);
  }

 private:
  // Nothing if it finds no plan that may beat `best_`.
  std::optional<Plan> search(const Shape& stageCounts, int64_t memoryLimit) {
    limits_.room = limits_.memory =
        goal_ == Goal::Leanest ? std::numeric_limits<int64_t>::max() : memoryLimit;
    for (int64_t stages : stageCounts) addSettings(stages);
    // A good plan is worth the time that is kept for the work after the search.
    if (setsAside_ && isTimed()) limits_.deadlines = overtimeDeadlinesOf(context_.request());
    while (!queue_.empty() || !aside_.empty()) {
      if (setsAside_ && (queue_.empty() || queue_.front().isPlan())) {
        if (!queue_.empty()) finishAhead(queue_.front());
        takeUpTheUnusual();
      }
      if (best_ && queue_.front().key >= bestCost_) break;
      if (goal_ == Goal::Any && isPast(limits_.deadlines.stop)) break;
      if (goal_ == Goal::Fastest && isPast(limits_.deadlines.hurry)) return finishInHaste();
      if (goal_ == Goal::Fastest) reportProgress();
      if (goal_ == Goal::Leanest &&
          (refined_ >= kMostLeanRefinements || isPast(limits_.deadlines.hurry)))
        hurry();
      if (goal_ == Goal::Fastest && queue_.front().isPlan()) reopenTheLoose();
      if (!queue_.front().isPlan()) {
        advance(popRound());
      } else if (std::optional<Plan> plan = accept(pop())) {
        if (!disappoints(*plan)) return plan;
        keepIfFaster(*std::move(plan));
        leaveOutTheTried();
      }
    }
    return std::nullopt;
  }

  static int zeroOf(const std::optional<TrainingJob>& job) { return job ? *job->zero : 0; }
  int zeroOf(const Candidate& some) const {
    return some.job == Candidate::kOpen ? Candidate::kOpen : zeroOf(jobs_[some.job]);
  }

  double finishedSecondsOf(const Plan& plan) const {
    const bool finishes = goal_ == Goal::Fastest && planner_.finished_ != nullptr;
    return finishes ? planner_.finished_->of(plan).stepSeconds : plan.stepSeconds;
  }

  // The estimate errs most in how well the weights' collectives are hidden, so a step that takes
  // far longer than thought says that its ZeRO stage was misjudged. Another may be faster after
  // all. A recipe must give what it is listed with.
  bool disappoints(const Plan& plan) const {
    const auto isUntried = [&](const std::optional<TrainingJob>& job) {
      return zeroOf(job) != zeroOf(plan.training) && !drifts_.contains(zeroOf(job));
    };
    return isTimed() && context_.choices().grain == Grain::Folded &&
           drifts_.size() < kMostDisappointments && llvm::any_of(jobs_, isUntried) &&
           finishedSecondsOf(plan) > kDisappointing * plan.stepSeconds;
  }

  void keepIfFaster(Plan plan) {
    const double seconds = finishedSecondsOf(plan);
    drifts_[zeroOf(plan.training)] =
        std::min(seconds, plan.stepSeconds) > 0 ? seconds / plan.stepSeconds : 1;
    if (best_ && seconds * kCostsPerSecond >= bestCost_) return;
    best_ = std::move(plan);
    bestCost_ = seconds * kCostsPerSecond;
  }

  void leaveOutTheTried() {
    const auto isTried = [&](const Candidate& some) { return drifts_.contains(zeroOf(some)); };
    for (const Candidate& some : llvm::make_filter_range(queue_, isTried))
      noteBound(zeroOf(some), some.provedBound);
    std::erase_if(queue_, isTried);
    reorder();
  }

  void reorder() {
    limits_.cutoff = bestCost_;
    for (const Candidate& some : queue_) limits_.cutoff = std::min(limits_.cutoff, some.cutoff());
    std::ranges::make_heap(queue_, isLater());
  }

  // The fastest form of a recipe is soon found, and must be what the same flags give at leisure.
  bool isTimed() const {
    const v1::PlanOptions& options = context_.request().options;
    return goal_ != Goal::Fastest || !(options.tensorParallel || options.contextParallel ||
                                       options.mode == Mode::DataParallel);
  }

  bool isPast(Clock::time_point deadline) const { return context_.request().now() >= deadline; }
  IsLater isLater() const { return {isHurried_}; }

  Candidate pop() {
    std::ranges::pop_heap(queue_, isLater());
    Candidate first = std::move(queue_.back());
    queue_.pop_back();
    return first;
  }

  // Its size never depends on the machine, so neither does the plan.
  std::vector<Candidate> popRound() {
    const size_t most = goal_ == Goal::Fastest && !isHurried_ ? advanced_ / kAdvancedForOneMore : 0;
    std::vector<Candidate> round;
    do {
      round.push_back(pop());
    } while (round.size() <= most && !queue_.empty() && !queue_.front().isPlan() &&
             queue_.front().key < limits_.cutoff);
    return round;
  }

  // Each count of stages is advanced by itself, and knows only of the plans of earlier rounds.
  void advance(std::vector<Candidate> round) {
    struct Lane {
      Splitter* splitter = nullptr;
      std::vector<Candidate> candidates;
    };
    std::map<int64_t, Lane> byStages;
    for (Candidate& candidate : round) {
      if (candidate.setting == nullptr)
        candidate.setting = &planner_.settingFor(candidate.stages, candidate.microbatches);
      if (candidate.refinement) ++refined_;
      Lane& lane = byStages[candidate.stages];
      lane.splitter =
          &splitters_.try_emplace(candidate.stages, context_, goal_, jobs_).first->second;
      lane.candidates.push_back(std::move(candidate));
    }
    advanced_ += round.size();
    std::vector<Lane*> lanes;
    lanes.reserve(byStages.size());
    for (Lane& lane : llvm::make_second_range(byStages)) lanes.push_back(&lane);
    std::ranges::sort(lanes, std::greater(),
                      [](const Lane* lane) { return lane->candidates.size(); });
    const auto run = [&](size_t index) {
      auto& [splitter, candidates] = *lanes[index];
      candidates = splitter->advance(std::move(candidates), limits_);
    };
    if (round.size() < kFewestForThreads) {
      llvm::for_each(llvm::seq(lanes.size()), run);
    } else {
      runEach(lanes.size(), run);
    }
    for (Lane* lane : lanes) {
      for (Candidate& candidate : lane->candidates) push(std::move(candidate));
    }
  }

  // Gives up proving, and spends the time that is left on the candidates that are nearest to being
  // plans. Returns the fastest that beats the rival.
  std::optional<Plan> finishInHaste() {
    planner_.ranOutOfTime_ = true;
    hurry();
    limits_.cutoff = std::min(limits_.cutoff, planner_.rival_);
    std::vector<Candidate> answered;
    auto mayGoOn = [&, lateSteps = 0]() mutable {
      return !isPast(limits_.deadlines.stop) ||
             (limits_.cutoff == solver::kInfinite && lateSteps++ < kMostLateSteps);
    };
    while (!(queue_.empty() && aside_.empty()) && mayGoOn()) {
      if (queue_.empty()) takeUpTheUnusual();
      if (queue_.front().isPlan()) {
        answered.push_back(pop());
      } else if (queue_.front().key < limits_.cutoff) {
        advance(popRound());
      } else {
        pop();
      }
    }
    for (Candidate& candidate : queue_) {
      if (candidate.refinement) answered.push_back(std::move(candidate));
    }
    const auto costOf = [](const Candidate& some) { return some.refinement->answer().cost; };
    std::ranges::sort(answered, {}, costOf);
    for (const Candidate& candidate : answered) {
      if (costOf(candidate) >= std::min(planner_.rival_, bestCost_)) break;
      if (candidate.refinement->answer().peak > limits_.room) continue;
      if (Plan plan = planOf(candidate);
          plan.peakBytes.total() <= limits_.room && fitsFinished(plan))
        return plan;
    }
    return std::nullopt;
  }

  void push(Candidate candidate) {
    if (drifts_.contains(zeroOf(candidate))) return;
    if (goal_ != Goal::Leanest) limits_.cutoff = std::min(limits_.cutoff, candidate.cutoff());
    if (candidate.key == solver::kInfinite) {
      noteBound(zeroOf(candidate), candidate.provedBound);
      return;
    }
    if (setsAside_ && !candidate.isUsual) {
      aside_.push_back(std::move(candidate));
      return;
    }
    queue_.push_back(std::move(candidate));
    std::ranges::push_heap(queue_, isLater());
  }

  // The best usual plan mostly stays the best, so a long proof may as well hide its step's making.
  void finishAhead(const Candidate& best) {
    if (planner_.finished_ == nullptr || aside_.size() < kFewestForLongProof) return;
    const Plan plan = planOf(best);
    if (plan.peakBytes.total() > limits_.room) return;
    planner_.finished_->start(plan);
    if (planner_.meanwhile_.ofLikely) planner_.meanwhile_.ofLikely(plan);
  }

  void takeUpTheUnusual() {
    setsAside_ = false;
    if (isTimed()) limits_.deadlines = planner_.deadlines_;
    std::ranges::move(aside_, std::back_inserter(queue_));
    aside_.clear();
    std::ranges::make_heap(queue_, isLater());
  }

  // Now that the plan to beat is known, far fewer choices need to be told apart. The bounds of the
  // candidates that stay done are final.
  void reopenTheLoose() {
    const double loose = queue_.front().key / (1 + kLooseGap);
    const int most = context_.model().whole().expertLayers.empty() ? kMostSecondGoes
                                                                   : kMostSecondGoesWithExperts;
    for (Candidate& some : queue_) {
      const double bound = std::exchange(some.provedBound, solver::kInfinite);
      // A graph that is not folded is mostly wide, and more steps would not close its gap.
      if (bound < loose && !some.hasSecondGo && secondGoes_ < most &&
          context_.choices().grain == Grain::Folded) {
        ++secondGoes_;
        some.hasSecondGo = true;
        some.refinement->goOn();
        some.key = bound;
      } else if (some.isPlan()) {
        noteBound(zeroOf(some), bound);
      } else {
        // It lost to the best plan. If that disappoints, its bound may yet rise.
        some.provedBound = bound;
      }
    }
    std::ranges::make_heap(queue_, isLater());
  }

  // Before any hurry.
  solver::Cost leastKey() const {
    solver::Cost least = solver::kInfinite;
    for (const Candidate& some : llvm::concat<const Candidate>(queue_, aside_))
      least = std::min({least, some.key, some.provedBound});
    return least;
  }

  void noteBound(int zero, solver::Cost bound) {
    if (goal_ != Goal::Fastest) return;
    solver::Cost& least = bounds_.try_emplace(zero, bound).first->second;
    least = std::min(least, bound);
  }

  // From now on the deepest candidate goes first.
  void hurry() {
    if (isHurried_) return;
    noteBound(Candidate::kOpen, leastKey());
    isHurried_ = true;
    std::ranges::make_heap(queue_, isLater());
  }

  void reportProgress() {
    if (Clock::now() < lastReport_ + kProgressInterval) return;
    lastReport_ = Clock::now();
    solver::Cost least = std::min(planner_.bound_, leastKey());
    for (const auto& [zero, bound] : bounds_) least = std::min(least, bound);
    const solver::Cost best = std::min(planner_.rival_, limits_.cutoff);
    context_.request().progress(
        concat("searching: no step can take under ", formatSeconds(least / kCostsPerSecond),
               best == solver::kInfinite
                   ? ", and no plan that fits is known yet"
                   : ", and the best so far takes " + formatSeconds(best / kCostsPerSecond)));
  }

  void addSettings(int64_t stages) {
    const PlanRequest& request = context_.request();
    const GraphFacts& whole = context_.model().whole();
    const bool hasRecipe = request.options.tensorParallel || request.options.contextParallel;
    // Otherwise each grouping, or each op, splits the batch in its own way.
    const bool isDecided = hasRecipe || request.options.mode != Mode::Auto;
    const int64_t slices = request.devices / stages / request.options.tensorParallel.value_or(1) /
                           request.options.contextParallel.value_or(1);
    const double busy = modelFlopsOf(whole) / static_cast<double>(request.devices) /
                        std::max(request.cluster.peakFlopsPerSecond(true),
                                 request.cluster.peakFlopsPerSecond(false));
    for (int64_t microbatches : microbatchesFor(context_.choices(), whole)) {
      if (isDecided && !suitsBatch(context_.choices(), whole, stages, microbatches, slices))
        continue;
      const double bubble = leastBubbleOf(
          pipelinesFor(context_.choices(), context_.units(), stages, microbatches).back());
      const double least = std::floor(busy * (1 + bubble) * kCostsPerSecond);
      // A hunt for the leanest that is cut short has then tried the smallest microbatches.
      const auto turn = static_cast<double>(-microbatches);
      push({.stages = stages,
            .microbatches = microbatches,
            .key = goal_ == Goal::Leanest ? turn : least});
    }
  }

  Plan planOf(const Candidate& candidate) {
    Setting& setting = *candidate.setting;
    return planner_.describe(setting, candidate.space, jobs_[candidate.job],
                             setting.loads()[candidate.loads].pipeline(),
                             candidate.refinement->answer().choices);
  }

  // The search's figure leaves out the gaps between buffers, and what libraries take for this very
  // plan. If those do not fit, the candidates that are left get that much less room.
  bool fitsFinished(Plan& plan) {
    if (goal_ != Goal::Fastest || planner_.finished_ == nullptr) return true;
    if (planner_.meanwhile_.ofFound) {
      planner_.finished_->start(plan);
      planner_.meanwhile_.ofFound(plan);
    }
    const int64_t excess = planner_.finished_->of(plan).peakBytes.total() - limits_.memory;
    if (excess <= 0) return true;
    // Building a step is slow, so each miss gives up at least four times the share of the last.
    const int64_t figure = plan.peakBytes.total();
    const double least = std::min(std::ldexp(kFirstBackOff, 2 * misses_++), kMostBackOff);
    limits_.room =
        figure -
        std::max({excess, static_cast<int64_t>(least * static_cast<double>(figure)), int64_t{1}});
    return false;
  }

  // Folding may misjudge which of the neighbouring blocks' buffers are live together. The search
  // then goes on with that much less room for this candidate.
  std::optional<Plan> accept(Candidate candidate) {
    Plan plan = planOf(candidate);
    if (plan.peakBytes.total() <= limits_.room && fitsFinished(plan)) return plan;
    candidate.memoryLimit =
        candidate.refinement->answer().peak - (plan.peakBytes.total() - limits_.room);
    queue_.push_back(std::move(candidate));
    for (Candidate& other : queue_) {
      other.memoryLimit = std::min(other.memoryLimit, limits_.room);
      if (!other.refinement) continue;
      if (other.refinement->answer().peak > other.memoryLimit) other.refinement->reopen();
    }
    if (limits_.room <= 0) queue_.clear();
    reorder();
    return std::nullopt;
  }

  Planner& planner_;
  SearchContext& context_;
  Goal goal_;
  const Jobs& jobs_;
  SearchLimits limits_;
  int misses_ = 0;
  bool setsAside_;
  bool isHurried_;
  std::vector<Candidate> queue_;  // A heap.
  std::vector<Candidate> aside_;
  std::map<int64_t, Splitter> splitters_;  // By stages.
  size_t advanced_ = 0;
  int refined_ = 0;
  int secondGoes_ = 0;
  std::optional<Plan> best_;  // Of those that were finished.
  solver::Cost bestCost_ = solver::kInfinite;
  // By ZeRO stage: the least bound of those that are done, and a finished time over its estimate.
  std::map<int, solver::Cost> bounds_;
  std::map<int, double> drifts_;

  Clock::time_point lastReport_ = Clock::now();
};

std::optional<Plan> Planner::search(Goal goal, const Shape& stages, const Jobs& jobs,
                                    int64_t memoryLimit) {
  return Search(*this, goal, jobs).run(stages, memoryLimit);
}

}  // namespace partita::passes

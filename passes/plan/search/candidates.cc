#include "passes/plan/search/candidates.h"

#include <cmath>
#include <set>

namespace partita::passes {
namespace {

using Goal = Planner::Goal;

constexpr int kOpen = Candidate::kOpen;
constexpr double kSecondEffort = 8;
constexpr size_t kMostPricedTerms = 1 << 18;

// Whether a ZeRO stage that was left open does anything that an earlier one does not.
bool isDistinct(const PlanRequest& request, const Candidate& candidate,
                const std::optional<TrainingJob>& job) {
  if (!job || request.training->zero || request.options.randomStrategy || job->zero == 0)
    return true;
  if (candidate.stages == request.devices) return false;
  return job->zero != 2 || candidate.microbatches > 1 || candidate.stages > 1;
}

}  // namespace

int Candidate::depth() const {
  if (loads != kOpen) return 4 + (refinement != nullptr) + isPlan();
  return space != kOpen ? 3 : (width != kOpen) + (job != kOpen);
}

solver::Cost Candidate::cutoff() const {
  if (!refinement) return solver::kInfinite;
  // Above 2^53, adding one changes nothing.
  const solver::Cost cost = refinement->answer().cost;
  return std::max(cost + 1, std::nextafter(cost, solver::kInfinite));
}

std::vector<Candidate> Splitter::advance(std::vector<Candidate> candidates,
                                         const SearchLimits& limits) {
  limits_ = limits;
  // Those that may lower the cutoff go first. A space's ZeRO stages share their rough tables.
  std::ranges::sort(candidates, {}, [](const Candidate& some) {
    return some.loads == kOpen ? std::tuple(some.microbatches, some.space, some.key)
                               : std::tuple(int64_t{0}, kOpen, some.key);
  });
  for (Candidate& candidate : candidates) {
    const bool isBeaten = limits_.cutoff < limits.cutoff && candidate.key >= limits_.cutoff;
    if (&candidate != &candidates.front() && (isBeaten || Clock::now() >= limits.deadlines.hurry)) {
      advanced_.push_back(std::move(candidate));
    } else {
      advance(std::move(candidate));
    }
  }
  return std::exchange(advanced_, {});
}

void Splitter::advance(Candidate candidate) {
  if (candidate.refinement) {
    refine(std::move(candidate));
  } else if (candidate.loads != kOpen) {
    startRefining(std::move(candidate));
  } else if (candidate.space != kOpen) {
    splitByJobAndLoads(std::move(candidate));
  } else if (candidate.job != kOpen) {
    splitBySpace(candidate);
  } else if (candidate.width > 0) {
    splitByZero(candidate);
  } else if (candidate.width == kOpen && goal_ == Goal::Fastest) {
    splitByWidth(candidate);
  } else {
    splitBySpaceAndZero(candidate);
  }
}

Candidate& Splitter::addChild(const Candidate& parent, double key) {
  return advanced_.emplace_back(Candidate{parent.stages, parent.microbatches, parent.setting,
                                          parent.width, parent.job, parent.space, parent.loads,
                                          std::max(parent.key, key), parent.isUsual});
}

double Splitter::keyOf(solver::Cost cost, int64_t peak) const {
  if (goal_ == Goal::Leanest) return static_cast<double>(peak);
  return peak <= limits_.room ? cost : solver::kInfinite;
}

// Ascending, so by how much they recompute.
std::vector<int> Splitter::jobsLike(int job) const {
  std::vector<int> alike = ir::firstFactors(jobs_.size());
  std::erase_if(alike,
                [&](int other) { return jobs_[job] && jobs_[job]->zero != jobs_[other]->zero; });
  return alike;
}

// The first job of each ZeRO stage that is worth trying.
std::vector<int> Splitter::firstJobsFor(const Candidate& candidate) const {
  std::vector<int> firsts = ir::firstFactors(jobs_.size());
  std::erase_if(firsts, [&](int job) {
    return jobsLike(job).front() != job || !isDistinct(context_.request(), candidate, jobs_[job]);
  });
  return firsts;
}

void Splitter::splitByWidth(const Candidate& parent) {
  std::set<int64_t> widths;
  for (size_t space = 0; space < parent.setting->spaceCount(); ++space)
    widths.insert(parent.setting->widthOf(space));
  const int64_t node = context_.request().cluster.links.front().devices;
  for (int64_t width : widths) {
    Candidate& child = addChild(parent, 0);
    child.width = width;
    child.isUsual = width > 0 && node % width == 0;
  }
}

void Splitter::splitByZero(const Candidate& parent) {
  for (int job : firstJobsFor(parent)) {
    addChild(parent, parent.setting->leastCostOfWidth(parent.width, jobs_[job], limits_.room)).job =
        job;
  }
}

// A width's spaces ascend by their sequence groups.
void Splitter::splitBySpace(const Candidate& parent) {
  Setting& setting = *parent.setting;
  bool isUsual = parent.isUsual;
  for (int space = 0; space < static_cast<int>(setting.spaceCount()); ++space) {
    if (setting.widthOf(space) != parent.width) continue;
    solver::Cost least = solver::kInfinite;
    for (int job : jobsLike(parent.job)) {
      least = std::min(least, setting.leastCostByWidth(space, jobs_[job], limits_.room));
      if (least <= parent.key) break;
    }
    Candidate& child = addChild(parent, least);
    child.space = space;
    child.isUsual = std::exchange(isUsual, false);
  }
}

void Splitter::splitBySpaceAndZero(const Candidate& parent) {
  Setting& setting = *parent.setting;
  const std::vector<int> firsts = firstJobsFor(parent);
  for (int space = 0; space < static_cast<int>(setting.spaceCount()); ++space) {
    if (parent.width == 0 && setting.widthOf(space) > 0) continue;
    const std::vector<solver::Cost> costs = setting.leastKernelCosts(space, jobs_.front());
    for (int first : firsts) {
      double key = solver::kInfinite;
      for (int job : jobsLike(first)) {
        for (auto [cost, peak] : llvm::zip(costs, setting.leastPeaks(space, jobs_[job])))
          key = std::min(key, keyOf(cost, peak.bytes));
        if (goal_ != Goal::Leanest && key == std::ranges::min(costs)) break;
      }
      Candidate& child = addChild(parent, key);
      child.job = first;
      child.space = space;
    }
  }
}

void Splitter::splitByJobAndLoads(Candidate parent) {
  Setting& setting = *parent.setting;
  const std::vector<int> alike = jobsLike(parent.job);
  const auto mayFit = [&](int job) {
    return llvm::any_of(
        setting.leastPeaks(parent.space, jobs_[job]),
        [&](const MemoryFloor::Fullest& peak) { return peak.bytes <= limits_.room; });
  };
  if (llvm::none_of(alike, mayFit)) return;
  const Setting::Rough rough = setting.roughCosts(parent.space, jobs_[parent.job], limits_.room);
  // Most get no further.
  if (goal_ != Goal::Leanest && rough.leastCost > parent.key && rough.leastCost >= limits_.cutoff) {
    parent.key = rough.leastCost;
    advanced_.push_back(std::move(parent));
    return;
  }
  for (int job : alike) {
    for (auto [loads, least] : llvm::enumerate(setting.boundsWith(
             rough, parent.space, jobs_[parent.job], jobs_[job], limits_.room))) {
      Candidate& child = addChild(parent, keyOf(least.cost, least.peak));
      child.job = job;
      child.loads = static_cast<int>(loads);
      child.memoryLimit = limits_.room;
    }
  }
}

// The loads of a space, and a candidate's later steps, all need it again.
const PricedSpace& Splitter::pricedFor(const Candidate& candidate) {
  const ScheduleKind schedule = candidate.setting->loads()[candidate.loads].pipeline().schedule;
  const std::tuple name(candidate.microbatches, candidate.job, candidate.space, schedule);
  if (const auto known = priced_.find(name); known != priced_.end()) return known->second;
  if (pricedTerms_ > kMostPricedTerms) {
    priced_.clear();
    pricedTerms_ = 0;
  }
  PricedSpace& priced = priced_[name];
  priced = candidate.setting->price(candidate.space, jobs_[candidate.job], schedule);
  pricedTerms_ += priced.terms.size();
  return priced;
}

void Splitter::startRefining(Candidate candidate) {
  candidate.refinement = std::make_unique<Refinement>(pricedFor(candidate),
                                                      candidate.setting->loads()[candidate.loads],
                                                      context_.choices().grain != Grain::Folded);
  const Refinement& refinement = *candidate.refinement;
  candidate.key = std::max(candidate.key, keyOf(refinement.leastCost(), refinement.leastPeak()));
  advanced_.push_back(std::move(candidate));
}

void Splitter::refine(Candidate candidate) {
  Refinement& refinement = *candidate.refinement;
  const PricedSpace& priced = pricedFor(candidate);
  const StageLoads& loads = candidate.setting->loads()[candidate.loads];
  if (goal_ == Goal::Leanest) {
    refinement.lighten(priced, loads, {.deadline = limits_.deadlines.stop});
    candidate.key = static_cast<double>(refinement.isDone() ? refinement.answer().peak
                                                            : refinement.leastPeak());
    advanced_.push_back(std::move(candidate));
    return;
  }
  solver::Options options{.memoryLimit = candidate.memoryLimit,
                          .cutoff = limits_.cutoff,
                          .deadline = limits_.deadlines.stop};
  if (candidate.hasSecondGo) options.steps *= kSecondEffort;
  refinement.hasten(priced, loads, options);
  candidate.key = std::max(candidate.key, refinement.leastCost());
  if (refinement.isDone()) {
    // Under a lowered limit the bound is no longer that of the whole space.
    if (candidate.memoryLimit == limits_.memory) {
      solver::Cost& proved = candidate.provedBound;
      proved =
          proved == solver::kInfinite ? candidate.key : std::max(proved, refinement.leastCost());
    }
    const solver::Cost cost = refinement.answer().cost;
    if (cost == solver::kInfinite) refinement.reopen();
    candidate.key = cost == solver::kInfinite ? std::max(candidate.key, limits_.cutoff) : cost;
  }
  limits_.cutoff = std::min(limits_.cutoff, candidate.cutoff());
  advanced_.push_back(std::move(candidate));
}

}  // namespace partita::passes

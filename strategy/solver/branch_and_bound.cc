#include "strategy/solver/branch_and_bound.h"

#include <algorithm>

namespace partita::solver {
namespace {

// The least memory that the choices made so far can end in.
class MemoryFloor {
 public:
  explicit MemoryFloor(const Problem& problem) : problem_(problem), bytes_(problem.moments) {
    for (const Table& table : problem.tables) least_.push_back(std::ranges::min(table.bytes));
    for (const Term& term : problem.terms) add(term, least_[term.table]);
  }

  int64_t always() const { return always_; }
  int64_t highest() const { return std::ranges::max(bytes_); }

  // Counts, or with a sign of -1 takes back, what a settled term holds above its least. Returns
  // the highest of the moments that it raised, without `always`.
  int64_t settle(const Term& term, const Choices& choices, int sign) {
    return add(term, sign * (problem_.bytesOf(term, choices) - least_[term.table]));
  }

 private:
  int64_t add(const Term& term, int64_t bytes) {
    int64_t highest = 0;
    if (term.end - term.begin == problem_.moments) {
      always_ += bytes;
    } else if (bytes != 0) {
      for (int at = term.begin; at < term.end; ++at)
        highest = std::max(highest, bytes_[at] += bytes);
    }
    return highest;
  }

  const Problem& problem_;
  std::vector<int64_t> least_;
  std::vector<int64_t> bytes_;
  int64_t always_ = 0;
};

class Walk {
 public:
  Walk(const Problem& problem, const Schedule& schedule, const Elimination& guide,
       const BranchingGoal& goal)
      : problem_(problem),
        schedule_(schedule),
        guide_(guide),
        goal_(goal),
        floor_(problem),
        choices_(problem.choiceCounts.size()) {}

  BranchingResult run(int64_t& steps) {
    enter(guide_.bound() - goal_.priceOfLimit, floor_.highest());
    while (!levels_.empty()) {
      if (--steps < 0 || (goal_.stopsAtFirst && !best_.choices.empty())) return {best_, false};
      Level& level = levels_.back();
      if (level.tried > 0) settle(*level.bucket, -1);
      if (level.tried == level.options.size() || !canWin(level.options[level.tried].first)) {
        levels_.pop_back();
        continue;
      }
      const auto [bound, choice] = level.options[level.tried++];
      choices_[level.bucket->node] = choice;
      enter(bound, std::max(level.highest, settle(*level.bucket, 1)));
    }
    return {best_, true};
  }

 private:
  struct Level {
    const Schedule::Bucket* bucket = nullptr;
    int64_t highest = 0;
    std::vector<std::pair<double, int>> options;  // Bounds and choices, best first.
    size_t tried = 0;
  };

  // Costs are whole, and the half is room for rounding.
  bool canWin(double bound) const { return bound < std::min(goal_.costToBeat, best_.cost) - 0.5; }

  // A bucket's node is the last of its terms' nodes to be chosen.
  int64_t settle(const Schedule::Bucket& bucket, int sign) {
    int64_t highest = 0;
    for (const Schedule::Merge& merge : bucket.merges) {
      for (size_t input : merge.inputs) {
        if (input >= problem_.terms.size()) continue;
        highest = std::max(highest, floor_.settle(problem_.terms[input], choices_, sign));
      }
    }
    return highest;
  }

  void enter(double bound, int64_t highest) {
    if (floor_.always() + highest > goal_.memoryLimit) return;
    if (levels_.size() == schedule_.buckets.size()) {
      Cost cost = 0;
      for (const Term& term : problem_.terms) cost += problem_.costOf(term, choices_);
      if (canWin(cost)) best_ = evaluate(problem_, choices_);
      return;
    }
    Level level{&schedule_.buckets.rbegin()[levels_.size()], highest};
    int choice = 0;
    for (double regret : guide_.regrets(*level.bucket, choices_)) {
      if (canWin(bound + regret)) level.options.emplace_back(bound + regret, choice);
      ++choice;
    }
    std::ranges::sort(level.options);
    levels_.push_back(std::move(level));
  }

  const Problem& problem_;
  const Schedule& schedule_;
  const Elimination& guide_;
  const BranchingGoal& goal_;
  MemoryFloor floor_;
  Choices choices_;
  std::vector<Level> levels_;
  Point best_;
};

}  // namespace

BranchingResult branchAndBound(const Problem& problem, const Schedule& schedule,
                               const Elimination& guide, const BranchingGoal& goal,
                               int64_t& steps) {
  return Walk(problem, schedule, guide, goal).run(steps);
}

}  // namespace partita::solver

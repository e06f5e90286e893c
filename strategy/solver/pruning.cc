#include "strategy/solver/pruning.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace partita::solver {
namespace {

// The least bytes that any choices hold, and their highest over any range of moments.
class Floor {
 public:
  explicit Floor(const Problem& problem) : highest_(1, std::vector<int64_t>(problem.moments + 1)) {
    for (const Table& table : problem.tables) least_.push_back(std::ranges::min(table.bytes));
    for (const Term& term : problem.terms) {
      highest_[0][term.begin] += least_[term.table];
      highest_[0][term.end] -= least_[term.table];
    }
    std::partial_sum(highest_[0].begin(), highest_[0].end(), highest_[0].begin());
    for (size_t length = 1; 2 * length <= problem.moments; length *= 2) {
      std::vector<int64_t> wider = highest_.back();
      for (size_t at = 0; at + length < wider.size(); ++at)
        wider[at] = std::max(wider[at], wider[at + length]);
      highest_.push_back(std::move(wider));
    }
  }

  int64_t leastOf(const Term& term) const { return least_[term.table]; }
  int64_t highestIn(int begin, int end) const {
    const int level = std::bit_width(static_cast<unsigned>(end - begin)) - 1;
    return std::max(highest_[level][begin], highest_[level][end - (1 << level)]);
  }

 private:
  std::vector<int64_t> least_;                 // One a table.
  std::vector<std::vector<int64_t>> highest_;  // Over 1, 2, 4... moments from each.
};

// Whether the choice is over the limit even with every other term at its least.
bool overflows(const Problem& problem, const std::vector<const Term*>& terms, int choice,
               const Floor& floor, int64_t memoryLimit) {
  std::vector<std::pair<int, int64_t>> rises;
  for (const Term* term : terms) {
    const int64_t extra = problem.tables[term->table].bytes[choice] - floor.leastOf(*term);
    rises.insert(rises.end(), {{term->begin, extra}, {term->end, -extra}});
  }
  std::ranges::sort(rises);
  int64_t extra = 0;
  for (size_t at = 0; at + 1 < rises.size(); ++at) {
    extra += rises[at].second;
    const int begin = rises[at].first;
    const int end = rises[at + 1].first;
    if (begin < end && floor.highestIn(begin, end) + extra > memoryLimit) return true;
  }
  return false;
}

}  // namespace

std::vector<Choices> promisingChoices(const Problem& problem, int64_t memoryLimit,
                                      const ChoiceBounds& bounds, Cost costToBeat,
                                      const Choices& kept) {
  const Floor floor(problem);
  std::vector<std::vector<const Term*>> held(kept.size());
  for (const Term& term : problem.terms) {
    if (term.second < 0 && term.begin < term.end) held[term.first].push_back(&term);
  }
  const double mostToWin = costToBeat - 1 + roundingOf(costToBeat, problem.terms.size());
  std::vector<Choices> promising(kept.size());
  for (size_t node = 0; node < kept.size(); ++node) {
    for (int choice = 0; choice < problem.choiceCounts[node]; ++choice) {
      const bool canWin = bounds.empty() || bounds[node][choice] <= mostToWin;
      if (choice == kept[node] ||
          (canWin && !overflows(problem, held[node], choice, floor, memoryLimit)))
        promising[node].push_back(choice);
    }
  }
  return promising;
}

}  // namespace partita::solver

#include "strategy/solver/local_search.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "strategy/solver/elimination.h"

namespace partita::solver {
namespace {

constexpr int kMostSweeps = 8;
constexpr int kMostForests = 60;
constexpr int kMostFruitlessForests = 8;

// A point whose nodes change one at a time.
class Walker {
 public:
  Walker(const Problem& problem, Point point)
      : problem_(problem), point_(std::move(point)), termsOf_(problem.choiceCounts.size()) {
    rises_.resize(problem.moments + 1);
    std::adjacent_difference(point_.bytes.begin(), point_.bytes.end(), rises_.begin());
    for (const Term& term : problem.terms) {
      termsOf_[term.first].push_back(&term);
      if (term.second >= 0) termsOf_[term.second].push_back(&term);
    }
  }

  const Choices& choices() const { return point_.choices; }
  Cost cost() const { return point_.cost; }

  bool fits(int64_t limit) const {
    int64_t bytes = 0;
    return std::all_of(rises_.begin(), rises_.end() - 1,
                       [&](int64_t rise) { return (bytes += rise) <= limit; });
  }

  // Of the node's own terms.
  Cost costWith(int node, int choice) {
    std::swap(point_.choices[node], choice);
    Cost cost = 0;
    for (const Term* term : termsOf_[node]) cost += problem_.costOf(*term, point_.choices);
    point_.choices[node] = choice;
    return cost;
  }

  void change(int node, int choice) {
    if (point_.choices[node] == choice) return;
    count(node, -1);
    point_.choices[node] = choice;
    count(node, 1);
  }

 private:
  void count(int node, int sign) {
    for (const Term* term : termsOf_[node]) {
      point_.cost += sign * problem_.costOf(*term, point_.choices);
      const int64_t bytes = sign * problem_.bytesOf(*term, point_.choices);
      rises_[term->begin] += bytes;
      rises_[term->end] -= bytes;
    }
  }

  const Problem& problem_;
  Point point_;
  std::vector<int64_t> rises_;  // Of the bytes, from the moment before.
  std::vector<std::vector<const Term*>> termsOf_;
};

// Takes nodes in a random order, and leaves out each that would close a cycle.
std::vector<bool> drawForest(const Problem& problem, std::mt19937& random) {
  const size_t count = problem.choiceCounts.size();
  std::vector<std::vector<int>> neighbours(count);
  for (const Term& term : problem.terms) {
    if (term.second < 0) continue;
    neighbours[term.first].push_back(term.second);
    neighbours[term.second].push_back(term.first);
  }
  std::vector<int> parents(count);
  std::iota(parents.begin(), parents.end(), 0);
  const auto rootOf = [&](int node) {
    while (parents[node] != node) node = parents[node] = parents[parents[node]];
    return node;
  };
  std::vector<int> waiting = parents;
  std::vector<bool> isTaken(count);
  for (; !waiting.empty(); waiting.pop_back()) {
    std::swap(waiting[random() % waiting.size()], waiting.back());
    const int node = waiting.back();
    std::vector<int> roots;
    for (int other : neighbours[node]) {
      if (isTaken[other]) roots.push_back(rootOf(other));
    }
    std::ranges::sort(roots);
    if (std::ranges::adjacent_find(roots) != roots.end()) continue;
    isTaken[node] = problem.choiceCounts[node] > 1;
    for (int root : roots) parents[root] = isTaken[node] ? node : root;
  }
  return isTaken;
}

// The costs that are left when the nodes that are not free keep their choices.
Problem restricted(const Problem& problem, const std::vector<bool>& isFree, Choices choices) {
  Problem part{problem.choiceCounts, {}, {}, problem.moments};
  for (size_t node = 0; node < isFree.size(); ++node) {
    if (!isFree[node]) part.choiceCounts[node] = 1;
  }
  part.tables = problem.tables;
  for (Term term : problem.terms) {
    const bool isFirstFree = isFree[term.first];
    const bool isSecondFree = term.second >= 0 && isFree[term.second];
    if (!isFirstFree && !isSecondFree) continue;
    if (term.second >= 0 && isFirstFree != isSecondFree) {
      const int node = isFirstFree ? term.first : term.second;
      Table row{{}, std::vector<int64_t>(problem.choiceCounts[node])};
      for (choices[node] = 0; choices[node] < problem.choiceCounts[node]; ++choices[node]) {
        row.costs.push_back(problem.costOf(term, choices));
      }
      term = {static_cast<int>(part.tables.size()), node};
      part.tables.push_back(std::move(row));
    }
    part.terms.push_back(term);
  }
  return part;
}

}  // namespace

Point spliced(const Problem& problem, const Point& fitting, const Point& cheaper,
              int64_t memoryLimit) {
  Choices best = fitting.choices;
  Cost bestCost = fitting.cost;
  Walker walker(problem, fitting);
  for (const Point* target : {&cheaper, &fitting}) {
    for (size_t node = 0; node < best.size(); ++node) {
      walker.change(node, target->choices[node]);
      if (walker.cost() >= bestCost || !walker.fits(memoryLimit)) continue;
      best = walker.choices();
      bestCost = walker.cost();
    }
  }
  return evaluate(problem, std::move(best));
}

Point polished(const Problem& problem, Point point, int64_t memoryLimit) {
  Walker walker(problem, std::move(point));
  Cost before = kInfinite;
  for (int sweep = 0; sweep < kMostSweeps && walker.cost() < before; ++sweep) {
    before = walker.cost();
    for (size_t node = 0; node < problem.choiceCounts.size(); ++node) {
      for (int choice = 0; choice < problem.choiceCounts[node]; ++choice) {
        const int kept = walker.choices()[node];
        if (walker.costWith(node, choice) >= walker.costWith(node, kept)) continue;
        walker.change(node, choice);
        if (!walker.fits(memoryLimit)) walker.change(node, kept);
      }
    }
  }
  return evaluate(problem, walker.choices());
}

Point rechosenByForests(const Problem& problem, Point point, int64_t memoryLimit) {
  std::mt19937 random(problem.terms.size());
  int fruitless = 0;
  for (int round = 0; round < kMostForests && fruitless < kMostFruitlessForests; ++round) {
    const std::vector<bool> isFree = drawForest(problem, random);
    const Problem part = restricted(problem, isFree, point.choices);
    const Schedule schedule = scheduleFor(part, kInfinite);
    Choices choices =
        Elimination(part, schedule, {1, std::vector<double>(part.terms.size())}).bestChoices();
    for (size_t node = 0; node < choices.size(); ++node) {
      if (!isFree[node]) choices[node] = point.choices[node];
    }
    Point next = spliced(problem, point, evaluate(problem, std::move(choices)), memoryLimit);
    fruitless = next.cost < point.cost ? 0 : fruitless + 1;
    point = std::move(next);
  }
  return point;
}

}  // namespace partita::solver

#include "strategy/solver/local_search.h"

#include <algorithm>
#include <numeric>

namespace partita::solver {
namespace {

constexpr int kMostSweeps = 8;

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
  Cost cost() const { return forbidden_ > 0 ? kInfinite : point_.cost; }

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
      if (const Cost cost = problem_.costOf(*term, point_.choices); cost < kInfinite) {
        point_.cost += sign * cost;
      } else {
        forbidden_ += sign;
      }
      const int64_t bytes = sign * problem_.bytesOf(*term, point_.choices);
      rises_[term->begin] += bytes;
      rises_[term->end] -= bytes;
    }
  }

  const Problem& problem_;
  Point point_;
  int forbidden_ = 0;           // Terms that the cost leaves out.
  std::vector<int64_t> rises_;  // Of the bytes, from the moment before.
  std::vector<std::vector<const Term*>> termsOf_;
};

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

}  // namespace partita::solver

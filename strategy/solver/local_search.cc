#include "strategy/solver/local_search.h"

#include <algorithm>

namespace partita::solver {
namespace {

constexpr int kMostSweeps = 8;

// A point whose nodes change one at a time.
class Walker {
 public:
  Walker(const Problem& problem, Point point)
      : problem_(problem), point_(std::move(point)), termsOf_(problem.choiceCounts.size()) {
    for (const Term& term : problem.terms) {
      termsOf_[term.first].push_back(&term);
      if (term.second >= 0) termsOf_[term.second].push_back(&term);
    }
  }

  const Choices& choices() const { return point_.choices; }
  Cost cost() const { return point_.cost; }
  bool fits(int64_t limit) const { return always_ + std::ranges::max(point_.bytes) <= limit; }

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
      if (term->end - term->begin == problem_.moments) {
        always_ += bytes;
      } else {
        for (int at = term->begin; at < term->end; ++at) point_.bytes[at] += bytes;
      }
    }
  }

  const Problem& problem_;
  Point point_;
  int64_t always_ = 0;  // What has been added at every moment.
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

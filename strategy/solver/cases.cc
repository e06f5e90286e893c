#include "strategy/solver/cases.h"

#include <numeric>

#include "strategy/solver/part.h"

namespace partita::solver {

Solution solveByCases(const Problem& problem, int node, Options options) {
  std::vector<Choices> allowed;
  for (const int count : problem.choiceCounts) {
    Choices& all = allowed.emplace_back(count);
    std::iota(all.begin(), all.end(), 0);
  }
  options.needsLeanest = false;
  Solution best{.lowerBound = kInfinite, .unlimitedBound = kInfinite};
  for (int choice = 0; choice < problem.choiceCounts[node]; ++choice) {
    allowed[node] = {choice};
    const Part part = partOf(problem, imagesWithin(allowed), options.memoryLimit);
    const Solution own = solve(part.problem, options);
    best.lowerBound = std::min(best.lowerBound, own.lowerBound);
    best.unlimitedBound = std::min(best.unlimitedBound, own.unlimitedBound);
    if (own.point.peak > options.memoryLimit || own.point.cost >= best.point.cost) continue;
    best.point = evaluate(problem, part.lifted(own.point.choices));
    options.cutoff = std::min(options.cutoff, best.point.cost);
  }
  return best;
}

}  // namespace partita::solver

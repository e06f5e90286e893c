#include "strategy/solver/problem.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace partita::solver {

Point evaluate(const Problem& problem, Choices choices) {
  Cost cost = 0;
  std::vector<int64_t> bytes(problem.moments + 1);
  for (const Term& term : problem.terms) {
    const Table& table = problem.tables[term.table];
    const size_t entry = problem.entryOf(term, choices);
    cost += table.costs[entry];
    bytes[term.begin] += table.bytes[entry];
    bytes[term.end] -= table.bytes[entry];
  }
  bytes.pop_back();
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  const int64_t peak = std::ranges::max(bytes);
  return {std::move(choices), cost, std::move(bytes), peak};
}

double entriesOf(const Problem& problem) {
  size_t entries = 0;
  for (const Term& term : problem.terms) entries += problem.tables[term.table].costs.size();
  return static_cast<double>(entries);
}

Cost mostConceivableCost(const Problem& problem) {
  std::vector<Cost> most;
  for (const Table& table : problem.tables) {
    Cost& highest = most.emplace_back(0);
    for (Cost cost : table.costs) highest = cost < kInfinite ? std::max(highest, cost) : highest;
  }
  Cost sum = 0;
  for (const Term& term : problem.terms) sum += most[term.table];
  return sum + std::floor(roundingOf(sum, problem.terms.size()));
}

}  // namespace partita::solver

#pragma once

// Seeded problems, and what choices come to by a count that shares nothing with the solver's.

#include <algorithm>
#include <random>

#include "strategy/solver/solver.h"

namespace partita::solver {

inline Table randomTable(size_t size, std::mt19937& random) {
  Table table;
  for (size_t entry = 0; entry < size; ++entry) {
    table.costs.push_back(random() % 40);
    table.bytes.push_back(random() % 3 == 0 ? 0 : random() % 30);
  }
  return table;
}

// Terms of one size share a table half of the time.
inline void addTerm(Problem& problem, int first, int second, std::mt19937& random) {
  const size_t rows = problem.choiceCounts[first];
  const size_t size = rows * (second < 0 ? 1 : problem.choiceCounts[second]);
  size_t table = random() % 2 == 0 ? 0 : problem.tables.size();
  while (table < problem.tables.size() && problem.tables[table].costs.size() != size) ++table;
  if (table == problem.tables.size()) problem.tables.push_back(randomTable(size, random));
  const int begin = random() % problem.moments;
  const int end = begin + random() % (problem.moments - begin + 1);
  problem.terms.push_back({static_cast<int>(table), first, second, begin, end});
}

inline Problem randomProblem(int nodes, int edges, int mostChoices, std::mt19937& random) {
  Problem problem{.moments = 1 + static_cast<int>(random() % 6)};
  for (int node = 0; node < nodes; ++node) {
    problem.choiceCounts.push_back(1 + random() % mostChoices);
    if (random() % 4 != 0) addTerm(problem, node, -1, random);
  }
  for (int edge = 0; edge < edges && nodes > 1; ++edge) {
    const int first = random() % nodes;
    addTerm(problem, first, (first + 1 + random() % (nodes - 1)) % nodes, random);
  }
  return problem;
}

// Forbids scattered entries, and ties the nodes of some terms choice for choice.
inline void forbidSome(Problem& problem, std::mt19937& random) {
  for (const Term& term : problem.terms) {
    std::vector<Cost>& costs = problem.tables[term.table].costs;
    const size_t rows = problem.choiceCounts[term.first];
    if (random() % 6 == 0 && costs.size() > 1) costs[random() % costs.size()] = kInfinite;
    if (term.second < 0 || costs.size() != rows * rows || random() % 3 != 0) continue;
    const size_t shift = random() % rows;
    for (size_t entry = 0; entry < costs.size(); ++entry) {
      if ((entry / rows + shift) % rows != entry % rows) costs[entry] = kInfinite;
    }
  }
}

struct Outcome {
  Cost cost = 0;
  int64_t peak = 0;
};

inline Outcome outcomeOf(const Problem& problem, const Choices& choices) {
  Outcome outcome;
  for (const Term& term : problem.terms) outcome.cost += problem.costOf(term, choices);
  for (int moment = 0; moment < problem.moments; ++moment) {
    int64_t bytes = 0;
    for (const Term& term : problem.terms) {
      if (term.begin <= moment && moment < term.end) bytes += problem.bytesOf(term, choices);
    }
    outcome.peak = std::max(outcome.peak, bytes);
  }
  return outcome;
}

template <typename Visit>
void forAllChoices(const Problem& problem, Visit visit) {
  Choices choices(problem.choiceCounts.size());
  for (size_t node = 0; node < choices.size();) {
    visit(choices);
    for (node = 0; node < choices.size() && ++choices[node] == problem.choiceCounts[node]; ++node) {
      choices[node] = 0;
    }
  }
}

// Of the choices that are not forbidden.
inline std::vector<Outcome> allOutcomes(const Problem& problem) {
  std::vector<Outcome> outcomes;
  forAllChoices(problem, [&](const Choices& choices) {
    const Outcome outcome = outcomeOf(problem, choices);
    if (outcome.cost < kInfinite) outcomes.push_back(outcome);
  });
  return outcomes;
}

inline Cost cheapestWithin(const std::vector<Outcome>& outcomes, int64_t limit) {
  Cost cheapest = kInfinite;
  for (const Outcome& outcome : outcomes) {
    if (outcome.peak <= limit) cheapest = std::min(cheapest, outcome.cost);
  }
  return cheapest;
}

}  // namespace partita::solver

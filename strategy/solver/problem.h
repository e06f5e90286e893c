#pragma once

// A graph of choices with costs and memory. It knows nothing of ops or layouts.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

namespace partita::solver {

// Costs are whole numbers from 0, so that their sums are exact. An infinite one forbids.
using Cost = double;
constexpr Cost kInfinite = std::numeric_limits<Cost>::infinity();

// One entry for each choice of a node, or row-major for each pair of choices of two. Terms may
// share a table, and the solver then shares the work that they cause.
struct Table {
  std::vector<Cost> costs;
  std::vector<int64_t> bytes;
};

// One choice a node.
using Choices = std::vector<int>;

struct Term {
  int table = 0;
  int first = 0;
  int second = -1;  // Another node, or none.
  // Its bytes are held from moment `begin` until just before `end`.
  int begin = 0;
  int end = 0;
};

struct Problem {
  std::vector<int> choiceCounts;  // One a node. Nodes that share terms should be near each other.
  std::vector<Table> tables;
  std::vector<Term> terms;
  int moments = 1;

  size_t entryOf(const Term& term, const Choices& choices) const {
    const size_t row = choices[term.first];
    return term.second < 0 ? row : row * choiceCounts[term.second] + choices[term.second];
  }
  Cost costOf(const Term& term, const Choices& choices) const {
    return tables[term.table].costs[entryOf(term, choices)];
  }
  int64_t bytesOf(const Term& term, const Choices& choices) const {
    return tables[term.table].bytes[entryOf(term, choices)];
  }
};

// Choices, with what they come to.
struct Point {
  Choices choices;
  Cost cost = kInfinite;
  std::vector<int64_t> bytes;  // At each moment.
  int64_t peak = std::numeric_limits<int64_t>::max();
};

Point evaluate(const Problem& problem, Choices choices);

// Of all the terms' tables: the size of the problem.
double entriesOf(const Problem& problem);

// No choices that are allowed cost more.
Cost mostConceivableCost(const Problem& problem);

// More than rounding can have moved a priced sum of this size, made of so many parts.
inline double roundingOf(double size, size_t parts) {
  return size * static_cast<double>(4 * parts + 256) * std::numeric_limits<double>::epsilon();
}

}  // namespace partita::solver

#pragma once

// A search space with what each choice costs one copy of each part. With a pipeline's loads it
// gives step times, memory, quick bounds and the solver's problems.

#include "passes/plan/pricing/stage_loads.h"
#include "strategy/solver/problem.h"

namespace partita::passes {

// The solver counts picoseconds.
constexpr double kCostsPerSecond = 1e12;

struct PricedTable {
  solver::Table entries;
  solver::Table rows;  // The least of each row.
  solver::Cost leastCost = 0;
  bool hasCosts = false, hasBytes = false;
};

struct PricedTerm {
  const PricedTable* table = nullptr;
  int first = 0, second = -1;  // Nodes, as in solver::Term.
  int begin = 0, end = 0;      // Moments.
  int part = 0;
  Account account = Account::Forward;
  Charge::Holding holding = Charge::Holding::Passing;
  int64_t MemoryUse::* memory = &MemoryUse::activations;
  int value = -1;  // Whose charge it is, if any's.
};

struct StageMoment {
  int stage = 0, moment = 0;

  auto operator<=>(const StageMoment&) const = default;
};

struct Peak {
  int64_t bytes = 0;
  StageMoment at;
};

// A node is an op or a value.
struct PricedSpace {
  std::vector<int> choiceCounts;  // By node.
  std::vector<int> opNodes, valueNodes;
  std::vector<PricedTerm> terms;
  size_t parts = 0;
  // The moments at which memory may peak, among all the step's.
  std::vector<bool> mayPeak;
  int turn = 0;         // The last moment of the forward pass.
  int expertNode = -1;  // Of the expert layer that stands for most, if it has a choice.

  size_t entryOf(const PricedTerm& term, const solver::Choices& choices) const {
    const size_t row = choices[term.first];
    return term.second < 0 ? row : row * choiceCounts[term.second] + choices[term.second];
  }

  ByPart costsOf(const solver::Choices& choices) const;
  // At each moment.
  Shape bytesOf(const solver::Choices& choices, const StageLoads::Memory& stage) const;
  MemoryUse memoryOf(const solver::Choices& choices, const StageLoads::Memory& stage,
                     int moment) const;
  // One for each stage that may be the fullest, the fullest first.
  std::vector<Peak> peaksOf(const solver::Choices& choices, const StageLoads& loads) const;

  // No choices give any part a lower cost, the step a lower weighted cost, or a lower peak.
  ByPart leastCosts() const;
  solver::Cost leastCostWith(const ByPart& weights) const;
  int64_t leastPeakWith(const StageLoads& loads) const;

  // It minimises the weighted cost, and its moments are those that are watched, which ascend.
  solver::Problem problemFor(const ByPart& weights, const StageLoads& loads,
                             const std::vector<StageMoment>& watched) const;
};

}  // namespace partita::passes

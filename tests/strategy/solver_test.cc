#include "strategy/solver/solver.h"

#include <algorithm>
#include <random>

#include "gtest/gtest.h"

#include "strategy/solver/local_search.h"

namespace partita::solver {
namespace {

Table randomTable(int size, std::mt19937& random) {
  Table table;
  for (int entry = 0; entry < size; ++entry) {
    table.costs.push_back(random() % 40);
    table.bytes.push_back(random() % 3 == 0 ? 0 : random() % 30);
  }
  return table;
}

// Terms of one size share a table half of the time.
void addTerm(Problem& problem, int first, int second, std::mt19937& random) {
  const size_t rows = problem.choiceCounts[first];
  const size_t size = rows * (second < 0 ? 1 : problem.choiceCounts[second]);
  size_t table = random() % 2 == 0 ? 0 : problem.tables.size();
  while (table < problem.tables.size() && problem.tables[table].costs.size() != size) ++table;
  if (table == problem.tables.size()) problem.tables.push_back(randomTable(size, random));
  const int begin = random() % problem.moments;
  const int end = begin + 1 + random() % (problem.moments - begin);
  problem.terms.push_back({static_cast<int>(table), first, second, begin, end});
}

Problem randomProblem(int nodes, int edges, int mostChoices, std::mt19937& random) {
  Problem problem{.moments = 1 + static_cast<int>(random() % 4)};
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

struct Outcome {
  Cost cost = 0;
  int64_t peak = 0;
};

Outcome outcomeOf(const Problem& problem, const Choices& choices) {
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

std::vector<Outcome> allOutcomes(const Problem& problem) {
  std::vector<Outcome> outcomes;
  Choices choices(problem.choiceCounts.size());
  for (size_t node = 0; node < choices.size();) {
    outcomes.push_back(outcomeOf(problem, choices));
    for (node = 0; node < choices.size() && ++choices[node] == problem.choiceCounts[node]; ++node) {
      choices[node] = 0;
    }
  }
  return outcomes;
}

Cost cheapestWithin(const std::vector<Outcome>& outcomes, int64_t limit) {
  Cost cheapest = kInfinite;
  for (const Outcome& outcome : outcomes) {
    if (outcome.peak <= limit) cheapest = std::min(cheapest, outcome.cost);
  }
  return cheapest;
}

TEST(Solver, EqualsBruteForceWithAndWithoutAMemoryLimit) {
  std::mt19937 random(1);
  int binding = 0;
  for (int round = 0; round < 1500; ++round) {
    SCOPED_TRACE(round);
    const int nodes = 1 + random() % 7;
    const Problem problem = randomProblem(nodes, random() % 14, 4, random);
    const std::vector<Outcome> outcomes = allOutcomes(problem);
    const int64_t least = std::ranges::min(outcomes, {}, &Outcome::peak).peak;
    const Outcome cheapest = std::ranges::min(outcomes, {}, &Outcome::cost);
    // A small merge limit takes the path of wide graphs.
    const double mergeLimit = round % 2 == 0 ? Options().mergeLimit : 8;
    for (const int64_t limit : {Options().memoryLimit, (least + cheapest.peak) / 2, least}) {
      const Solution solution = solve(problem, {.memoryLimit = limit, .mergeLimit = mergeLimit});
      const Outcome outcome = outcomeOf(problem, solution.point.choices);
      ASSERT_LE(outcome.peak, limit);
      ASSERT_EQ(outcome.cost, cheapestWithin(outcomes, limit));
      ASSERT_EQ(solution.point.cost, outcome.cost);
      ASSERT_EQ(solution.point.peak, outcome.peak);
      ASSERT_EQ(solution.lowerBound, outcome.cost);
      binding += outcome.cost > cheapest.cost ? 1 : 0;
    }
    ASSERT_EQ(solve(problem, {.memoryLimit = least - 1, .mergeLimit = mergeLimit}).point.peak,
              least);
  }
  EXPECT_GT(binding, 1000);
}

TEST(Solver, EliminationAloneIsExactWithoutALimit) {
  std::mt19937 random(2);
  for (int round = 0; round < 500; ++round) {
    const Problem problem = randomProblem(6, random() % 16, 5, random);
    const Solution solution = solve(problem, {.branchingSteps = 0});
    ASSERT_EQ(solution.point.cost, cheapestWithin(allOutcomes(problem), Options().memoryLimit));
    ASSERT_EQ(solution.lowerBound, solution.point.cost);
  }
}

TEST(Solver, TheBoundHoldsWhenTheSearchIsCutShort) {
  std::mt19937 random(3);
  int gaps = 0;
  for (int round = 0; round < 500; ++round) {
    SCOPED_TRACE(round);
    const Problem problem = randomProblem(7, 14, 4, random);
    const std::vector<Outcome> outcomes = allOutcomes(problem);
    Options options{
        .memoryLimit = 0, .mergeLimit = round % 2 == 0 ? 8.0 : 1e6, .branchingSteps = 0};
    options.memoryLimit = solve(problem, options).point.peak + random() % 20;
    const Solution solution = solve(problem, options);
    ASSERT_LE(outcomeOf(problem, solution.point.choices).peak, options.memoryLimit);
    ASSERT_LE(solution.lowerBound, cheapestWithin(outcomes, options.memoryLimit));
    gaps += solution.lowerBound < solution.point.cost ? 1 : 0;
  }
  EXPECT_GT(gaps, 50);
}

TEST(Solver, SwitchesOnlyAsManyEqualBlocksAsTheLimitNeeds) {
  // Each of 100 blocks is fast and large or slow and small, and neighbours like to agree.
  Problem problem{.choiceCounts = std::vector(100, 2),
                  .tables = {{{10, 17}, {8, 1}}, {{0, 3, 3, 0}, {0, 0, 0, 0}}}};
  for (int block = 0; block < 100; ++block) {
    problem.terms.push_back({0, block, -1, 0, 1});
    if (block > 0) problem.terms.push_back({1, block - 1, block, 0, 1});
  }
  const Solution solution = solve(problem, {.memoryLimit = 70 * 8 + 30 * 1});
  EXPECT_EQ(solution.point.cost, 70 * 10 + 30 * 17 + 3);
  EXPECT_GE(solution.lowerBound, solution.point.cost - 4);
}

TEST(Solver, AWideGraphGetsAnAnswerAndABound) {
  std::mt19937 random(4);
  const Problem problem = randomProblem(60, 400, 8, random);
  const Solution solution = solve(problem, {.mergeLimit = 1 << 12});
  EXPECT_EQ(outcomeOf(problem, solution.point.choices).cost, solution.point.cost);
  EXPECT_LT(solution.point.cost, outcomeOf(problem, Choices(60)).cost);
  EXPECT_GT(solution.lowerBound, 0);
  EXPECT_LT(solution.lowerBound, solution.point.cost);
}

TEST(LocalSearch, AForestMovesNodesTogetherThatCannotMoveAlone) {
  // Choice 1 is cheaper for each node, but neighbours pay dearly to differ.
  Problem problem{.choiceCounts = std::vector(20, 2),
                  .tables = {{{2, 1}, {0, 0}}, {{0, 9, 9, 0}, {0, 0, 0, 0}}}};
  for (int node = 0; node < 20; ++node) {
    problem.terms.push_back({0, node, -1, 0, 1});
    problem.terms.push_back({1, node, (node + 1) % 20, 0, 1});
  }
  const Point start = evaluate(problem, Choices(20));
  EXPECT_EQ(polished(problem, start, 0).cost, 40);
  EXPECT_EQ(rechosenByForests(problem, start, 0).cost, 20);
}

TEST(Solver, TiesGoToTheLowestChoices) {
  const Problem problem{{3, 2},
                        {{{5, 1, 1}, {0, 0, 0}}, {std::vector<Cost>(6), std::vector<int64_t>(6)}},
                        {{0, 0, -1, 0, 1}, {1, 0, 1, 0, 1}}};
  EXPECT_EQ(solve(problem).point.choices, Choices({1, 0}));
}

}  // namespace
}  // namespace partita::solver

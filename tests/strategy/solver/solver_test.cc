#include "gtest/gtest.h"

#include "strategy/solver/cases.h"
#include "tests/strategy/solver/problems.h"

namespace partita::solver {
namespace {

// Takes the path of wide graphs.
constexpr double kTinyMergeLimit = 8;

// To the sizes of real plans, picoseconds and bytes, where priced sums are rounded.
void magnify(Problem& problem, std::mt19937& random) {
  for (Table& table : problem.tables) {
    for (Cost& cost : table.costs) cost = cost * 1e11 + random() % 3;
    for (int64_t& bytes : table.bytes) bytes = bytes * 1'000'000'007 + random() % 3;
  }
}

TEST(Solver, EqualsBruteForceCaseByCase) {
  std::mt19937 random(2);
  for (int round = 0; round < 500; ++round) {
    SCOPED_TRACE(round);
    const int nodes = 1 + random() % 7;
    const Problem problem = randomProblem(nodes, random() % 12, 4, random);
    const std::vector<Outcome> outcomes = allOutcomes(problem);
    const int64_t least = std::ranges::min(outcomes, {}, &Outcome::peak).peak;
    for (const int64_t limit : {least - 1, least, least + 20}) {
      const Solution solution = solveByCases(problem, round % nodes, {.memoryLimit = limit});
      ASSERT_EQ(solution.point.cost, cheapestWithin(outcomes, limit));
      ASSERT_EQ(solution.lowerBound, solution.point.cost);
      if (limit >= least) ASSERT_LE(outcomeOf(problem, solution.point.choices).peak, limit);
    }
  }
}

TEST(Solver, EqualsBruteForceWithAndWithoutAMemoryLimit) {
  std::mt19937 random(1);
  int binding = 0;
  int impossible = 0;
  for (int round = 0; round < 6000; ++round) {
    SCOPED_TRACE(round);
    const int nodes = 1 + random() % 8;
    Problem problem = randomProblem(nodes, random() % 14, 4, random);
    if (round % 3 == 0) forbidSome(problem, random);
    if (round % 5 == 0) magnify(problem, random);
    Options options{.mergeLimit = round % 2 == 0 ? Options().mergeLimit : kTinyMergeLimit};
    const std::vector<Outcome> outcomes = allOutcomes(problem);
    if (outcomes.empty()) {
      const Solution solution = solve(problem, options);
      ASSERT_EQ(solution.point.cost, kInfinite);
      ASSERT_EQ(solution.lowerBound, kInfinite);
      ++impossible;
      continue;
    }
    const int64_t least = std::ranges::min(outcomes, {}, &Outcome::peak).peak;
    const Outcome cheapest = std::ranges::min(outcomes, {}, &Outcome::cost);
    for (const int64_t limit : {Options().memoryLimit, (least + cheapest.peak) / 2, least}) {
      options.memoryLimit = limit;
      const Solution solution = solve(problem, options);
      const Outcome outcome = outcomeOf(problem, solution.point.choices);
      ASSERT_LE(outcome.peak, limit);
      ASSERT_EQ(outcome.cost, cheapestWithin(outcomes, limit));
      ASSERT_EQ(solution.point.cost, outcome.cost);
      ASSERT_EQ(solution.point.peak, outcome.peak);
      ASSERT_EQ(solution.lowerBound, outcome.cost);
      ASSERT_LE(solution.unlimitedBound, cheapest.cost);
      binding += outcome.cost > cheapest.cost ? 1 : 0;
    }
    options.memoryLimit = least - 1;
    const Solution tooLarge = solve(problem, options);
    ASSERT_EQ(tooLarge.point.peak, least);
    ASSERT_LT(tooLarge.point.cost, kInfinite);
    ASSERT_EQ(tooLarge.lowerBound, kInfinite);
  }
  EXPECT_GT(binding, 4000);
  EXPECT_GT(impossible, 20);
}

TEST(Solver, EliminationAloneIsExactWithoutALimit) {
  std::mt19937 random(2);
  for (int round = 0; round < 500; ++round) {
    const Problem problem = randomProblem(6, random() % 16, 5, random);
    const Solution solution = solve(problem, {.steps = 0});
    ASSERT_EQ(solution.point.cost, cheapestWithin(allOutcomes(problem), Options().memoryLimit));
    ASSERT_EQ(solution.lowerBound, solution.point.cost);
  }
}

TEST(Solver, TheBoundHoldsWhenTheSearchIsCutShort) {
  std::mt19937 random(3);
  int gaps = 0;
  for (int round = 0; round < 2000; ++round) {
    SCOPED_TRACE(round);
    Problem problem = randomProblem(7, 14, 4, random);
    if (round % 5 == 0) magnify(problem, random);
    const std::vector<Outcome> outcomes = allOutcomes(problem);
    Options options{.memoryLimit = 0,
                    .mergeLimit = round % 2 == 0 ? kTinyMergeLimit : 1e6,
                    .steps = static_cast<double>(random() % 4 * (random() % 8000)),
                    .wideSteps = static_cast<double>(random() % 100'000)};
    options.memoryLimit = solve(problem, options).point.peak + random() % 20;
    const Solution solution = solve(problem, options);
    ASSERT_LE(outcomeOf(problem, solution.point.choices).peak, options.memoryLimit);
    ASSERT_LE(solution.lowerBound, cheapestWithin(outcomes, options.memoryLimit));
    gaps += solution.lowerBound < solution.point.cost ? 1 : 0;
  }
  EXPECT_GT(gaps, 200);
}

// When the first lean point fits, the sweep starts out blind to most moments.
TEST(Solver, TheBoundHoldsWhileFewMomentsAreWatched) {
  std::mt19937 random(7);
  for (int round = 0; round < 4000; ++round) {
    const Problem problem = randomProblem(5, 6, 5, random);
    const std::vector<Outcome> outcomes = allOutcomes(problem);
    const int64_t least = std::ranges::min(outcomes, {}, &Outcome::peak).peak;
    const int64_t most = std::ranges::min(outcomes, {}, &Outcome::cost).peak;
    for (int64_t limit = least; limit < most; limit += 1 + (most - least) / 6) {
      const Solution solution =
          solve(problem, {.memoryLimit = limit, .mergeLimit = kTinyMergeLimit});
      ASSERT_EQ(solution.lowerBound, cheapestWithin(outcomes, limit)) << round;
    }
  }
}

TEST(Solver, StopsWithinTheGapOrAtTheCutoffWithATrueBound) {
  std::mt19937 random(4);
  int inexact = 0;
  for (int round = 0; round < 2000; ++round) {
    SCOPED_TRACE(round);
    const Problem problem = randomProblem(8, 14, 4, random);
    const std::vector<Outcome> outcomes = allOutcomes(problem);
    const int64_t limit = std::ranges::min(outcomes, {}, &Outcome::peak).peak + random() % 30;
    const Cost optimum = cheapestWithin(outcomes, limit);
    const Options options{.memoryLimit = limit,
                          .cutoff = round % 3 == 0 ? optimum + 30 - random() % 60 : kInfinite,
                          .gap = 0.05 * (random() % 6),
                          .needsLeanest = false,
                          .mergeLimit = round % 2 == 0 ? kTinyMergeLimit : 1e6};
    const Solution solution = solve(problem, options);
    const Outcome outcome = outcomeOf(problem, solution.point.choices);
    const Cost cost = outcome.peak <= limit ? outcome.cost : kInfinite;
    ASSERT_LE(solution.lowerBound, optimum);
    ASSERT_LE(std::min(cost, options.cutoff), solution.lowerBound * (1 + options.gap));
    inexact += cost > optimum ? 1 : 0;
  }
  EXPECT_GT(inexact, 100);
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
  EXPECT_EQ(solution.lowerBound, solution.point.cost);
}

TEST(Solver, AWideGraphGetsTheSameAnswerEveryTimeAndReportsItsProgress) {
  std::mt19937 random(5);
  const Problem problem = randomProblem(60, 400, 8, random);
  std::vector<Progress> reports;
  const Options options{.progress = [&](const Progress& now) { reports.push_back(now); },
                        .mergeLimit = 1 << 12,
                        .steps = 1e6,
                        .wideSteps = 3e7};
  const Solution solution = solve(problem, options);
  EXPECT_EQ(outcomeOf(problem, solution.point.choices).cost, solution.point.cost);
  EXPECT_GT(solution.lowerBound, 0);
  EXPECT_LT(solution.lowerBound, solution.point.cost);

  ASSERT_GT(reports.size(), 2);
  EXPECT_TRUE(std::ranges::is_sorted(reports, std::greater(), &Progress::cost));
  EXPECT_TRUE(std::ranges::is_sorted(reports, {}, &Progress::lowerBound));
  EXPECT_EQ(reports.back().cost, solution.point.cost);
  EXPECT_EQ(reports.back().lowerBound, solution.lowerBound);
  EXPECT_EQ(solve(problem, options).point.choices, solution.point.choices);
}

TEST(Solver, ADeadlineEndsASearchWithoutOtherLimits) {
  std::mt19937 random(6);
  const Problem problem = randomProblem(60, 400, 8, random);
  const int64_t limit = solve(problem, {.mergeLimit = 1 << 12, .wideSteps = 0}).point.peak - 50;
  const Solution solution = solve(problem, {.memoryLimit = limit,
                                            .deadline = std::chrono::steady_clock::now(),
                                            .mergeLimit = 1 << 12,
                                            .steps = kInfinite,
                                            .wideSteps = kInfinite});
  EXPECT_LE(outcomeOf(problem, solution.point.choices).peak, limit);
  EXPECT_LT(solution.lowerBound, solution.point.cost);
}

TEST(Solver, TiesGoToTheLowestChoices) {
  const Problem problem{{3, 2},
                        {{{5, 1, 1}, {0, 0, 0}}, {std::vector<Cost>(6), std::vector<int64_t>(6)}},
                        {{0, 0, -1, 0, 1}, {1, 0, 1, 0, 1}}};
  EXPECT_EQ(solve(problem).point.choices, Choices({1, 0}));
}

TEST(Solver, AnEmptyProblemCostsNothing) { EXPECT_EQ(solve({}).point.cost, 0); }

}  // namespace
}  // namespace partita::solver

// On small problems the sweep ends the search before the methods for wide graphs have a turn, so
// they are checked by themselves.

#include "strategy/solver/anytime.h"

#include "gtest/gtest.h"

#include "strategy/solver/local_search.h"
#include "strategy/solver/messages.h"
#include "strategy/solver/moment_prices.h"
#include "strategy/solver/ties.h"
#include "tests/strategy/solver/problems.h"

namespace partita::solver {
namespace {

TEST(Anytime, ReachesAndProvesTheOptimumFromTheDearestPointThatFits) {
  std::mt19937 random(1);
  for (int round = 0; round < 1000; ++round) {
    SCOPED_TRACE(round);
    Problem problem = randomProblem(7, 14, 4, random);
    if (round % 3 == 0) forbidSome(problem, random);
    const std::vector<Outcome> outcomes = allOutcomes(problem);
    if (outcomes.empty()) continue;
    const int64_t limit = std::ranges::min(outcomes, {}, &Outcome::peak).peak + random() % 60;
    Standing standing({.memoryLimit = limit});
    Point dearest{.cost = -1};
    forAllChoices(problem, [&](const Choices& choices) {
      Point point = evaluate(problem, choices);
      if (standing.fits(point) && point.cost > dearest.cost) dearest = std::move(point);
    });
    standing.offer(dearest);
    Effort effort(1e8, {});
    improveAnytime(problem, standing, effort);
    const Outcome outcome = outcomeOf(problem, standing.best().choices);
    ASSERT_LE(outcome.peak, limit);
    ASSERT_EQ(outcome.cost, cheapestWithin(outcomes, limit));
    ASSERT_EQ(standing.bound(), outcome.cost);
  }
}

TEST(Anytime, MovesNodesTogetherThatCannotMoveAlone) {
  // Choice 1 is cheaper for each node, but neighbours pay dearly to differ.
  Problem problem{.choiceCounts = std::vector(20, 2),
                  .tables = {{{2, 1}, {0, 0}}, {{0, 9, 9, 0}, {0, 0, 0, 0}}}};
  for (int node = 0; node < 20; ++node) {
    problem.terms.push_back({0, node, -1, 0, 1});
    problem.terms.push_back({1, node, (node + 1) % 20, 0, 1});
  }
  Standing standing({});
  standing.offer(polished(problem, evaluate(problem, Choices(20)), 0));
  EXPECT_EQ(standing.best().cost, 40);
  Effort effort(1e7, {});
  improveAnytime(problem, standing, effort);
  EXPECT_EQ(standing.best().cost, 20);
}

TEST(Messages, NothingWithinTheLimitCostsLessThanTheBoundOfAnyOfItsChoices) {
  std::mt19937 random(2);
  int tight = 0;
  for (int round = 0; round < 500; ++round) {
    SCOPED_TRACE(round);
    Problem problem = randomProblem(6, 10, 4, random);
    if (round % 3 == 0) forbidSome(problem, random);
    const int64_t limit = outcomeOf(problem, Choices(6)).peak;
    Messages messages(problem, 1000);
    MomentPrices prices(problem.moments, limit);
    for (int pass = random() % 200; pass >= 0; --pass) {
      messages.reprice(prices.ofTerms(problem));
      prices.follow(evaluate(problem, messages.pass()), 1000, 0.2);
    }
    const auto result = messages.boundsWithin(limit);
    forAllChoices(problem, [&](const Choices& choices) {
      const Outcome outcome = outcomeOf(problem, choices);
      if (outcome.peak > limit) return;
      ASSERT_LE(result.second, outcome.cost);
      for (int node = 0; node < 6; ++node)
        ASSERT_LE(result.first[node][choices[node]], outcome.cost);
      tight += result.second > outcome.cost - 1 ? 1 : 0;
    });
  }
  EXPECT_GT(tight, 100);
}

TEST(Ties, JoiningKeepsEveryAllowedPointWithItsCostAndPeak) {
  std::mt19937 random(3);
  int narrower = 0;
  const auto sorted = [](const Problem& problem) {
    std::vector<std::pair<Cost, int64_t>> pairs;
    for (const auto [cost, peak] : allOutcomes(problem)) pairs.emplace_back(cost, peak);
    std::ranges::sort(pairs);
    return pairs;
  };
  for (int round = 0; round < 1000; ++round) {
    SCOPED_TRACE(round);
    Problem problem = randomProblem(6, 10, 3, random);
    forbidSome(problem, random);
    const std::optional<Part> joined = withTiesJoined(problem);
    if (!joined) continue;
    ASSERT_EQ(sorted(joined->problem), sorted(problem));
    const auto free =
        std::ranges::count_if(joined->images, [](const Image& image) { return image.node >= 0; });
    narrower += free >= std::ssize(joined->problem.choiceCounts) ? 1 : 0;
  }
  EXPECT_GT(narrower, 100);
}

}  // namespace
}  // namespace partita::solver

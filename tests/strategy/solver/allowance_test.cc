#include "strategy/solver/allowance.h"

#include "gtest/gtest.h"

#include "tests/strategy/solver/problems.h"

namespace partita::solver {
namespace {

// Each node shares a term with the `reach` nodes before it.
Problem band(int nodes, int reach, int choices) {
  std::mt19937 random(1);
  Problem problem{.choiceCounts = std::vector(nodes, choices)};
  for (int node = 1; node < nodes; ++node) {
    for (int other = std::max(node - reach, 0); other < node; ++other)
      addTerm(problem, other, node, random);
  }
  return problem;
}

EliminationOrder frugalOrderingFor(const Problem& problem) {
  const Options options{.isFrugal = true};
  return affordable(problem, orderingFor(problem, options.mergeLimit), options);
}

TEST(FrugalSolver, KeepsItsWorkInProportionToTheTables) {
  // The first is just narrow enough for the merge limit, and the second far too wide.
  for (const Problem& problem : {band(400, 6, 8), band(50, 50, 8)}) {
    const EliminationOrder ordering = frugalOrderingFor(problem);
    EXPECT_GT(orderingFor(problem, Options().mergeLimit).work, 2000 * entriesOf(problem));
    EXPECT_LT(ordering.work, 300 * entriesOf(problem));
    EXPECT_LE(stepsAllowed(problem, ordering, {.isFrugal = true}), 1000 * entriesOf(problem));
  }
}

TEST(FrugalSolver, IsStillExactOnANarrowGraph) {
  EXPECT_TRUE(frugalOrderingFor(band(400, 3, 30)).isExact);
}

TEST(FrugalSolver, BoundsTheOptimumOfAGraphThatItTakesAsWide) {
  const Problem problem = band(40, 6, 8);
  ASSERT_FALSE(frugalOrderingFor(problem).isExact);
  const Solution exact = solve(problem), frugal = solve(problem, {.isFrugal = true});
  ASSERT_EQ(exact.lowerBound, exact.point.cost);
  EXPECT_LE(frugal.lowerBound, exact.point.cost);
  EXPECT_EQ(outcomeOf(problem, frugal.point.choices).cost, frugal.point.cost);
  EXPECT_LE(frugal.point.cost, 1.1 * exact.point.cost);
}

}  // namespace
}  // namespace partita::solver

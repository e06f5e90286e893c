// How the search treats what a finished step turns out to need.

#include "tests/passes/plan/support.h"

namespace partita::testing {
namespace {

PlanRequest training(std::optional<int64_t> memoryLimit = {}) {
  return {.devices = 4,
          .options = {.memoryLimit = memoryLimit},
          .training = TrainingJob{.loss = Loss::CausalLm},
          .searchesPipeline = true};
}

// As if every step took twice the time, and so many more bytes, than the search thinks.
Plan planWithExcess(const Graph& graph, const PlanRequest& request, int64_t bytes) {
  return passes::planGraph(*prepared(graph, request), request, [&](mlir::ModuleOp, Plan& plan) {
    plan.stepSeconds *= 2;
    plan.peakBytes.staging += bytes;
  });
}

TEST(Finishing, AStepThatOverflowsGivesWayToOneThatFits) {
  const Graph graph = deepGpt2(2, 8, 256);
  const Plan fastest = plan(graph, training());
  const int64_t limit = fastest.peakBytes.total();
  const Plan made = planWithExcess(graph, training(limit), 1 << 20);
  EXPECT_LE(made.peakBytes.total(), limit);
  EXPECT_GT(made.stepSeconds, 2 * fastest.stepSeconds);
  // The bound is still that of the whole limit, and the plan is not merely the leanest.
  EXPECT_NEAR(made.search->lowerBoundSeconds / fastest.stepSeconds, 2, 0.01);
  EXPECT_THAT([&] { planWithExcess(graph, training(limit), limit); },
              isRefusedWith("no plan fits"));
}

TEST(Finishing, TheLeanestPlanIsTakenIfOnlyItsStepFits) {
  const Graph graph = smallLlama(8, 2);
  const Plan made = planWithExcess(graph, training(1 << 20), -(32 << 20));
  EXPECT_LE(made.peakBytes.total(), 1 << 20);
  EXPECT_EQ(made.search->lowerBoundSeconds, 0);
}

TEST(Finishing, ComparisonsKeepTheirProportionToTheStep) {
  const Graph graph = smallLlama(8, 2);
  const Plan searched = plan(graph, training()), made = planWithExcess(graph, training(), 0);
  EXPECT_DOUBLE_EQ(made.search->lowerBoundSeconds, 2 * searched.search->lowerBoundSeconds);
  EXPECT_DOUBLE_EQ(made.tensorParallel->stepSeconds, 2 * searched.tensorParallel->stepSeconds);
  EXPECT_DOUBLE_EQ(made.search->recipes.at(0).cost->stepSeconds,
                   2 * searched.search->recipes.at(0).cost->stepSeconds);
}

}  // namespace
}  // namespace partita::testing

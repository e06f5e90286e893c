#include "strategy/formats/checkpoint.h"
#include "tests/passes/plan/support.h"

namespace partita::testing {
namespace {

using ::testing::ElementsAre;

TEST(Explanations, ARunnerUpCostsWhatPinningItWould) {
  const Graph graph = matmulChain({1, 2, 3});
  for (const std::optional<TrainingJob>& job :
       {std::optional<TrainingJob>(), {TrainingJob{.zero = 1, .recompute = Recompute::None}}}) {
    PlanRequest request{.devices = 3,
                        .cluster = clusterNamed("cpu"),
                        .options = {.mode = Mode::SemiAuto},
                        .training = job};
    const Plan made = plan(graph, request);
    const PlannedOp& op = opNamed(made, "matmul2");
    ASSERT_EQ(op.runnersUp.size(), 3);
    EXPECT_TRUE(std::ranges::is_sorted(op.runnersUp, {}, &RunnerUp::extraSeconds));
    for (const RunnerUp& other : op.runnersUp) {
      request.options.shards = shardsOf({"matmul2=" + toString(other.tuples)});
      const Plan pinned = plan(graph, request);
      EXPECT_NEAR(other.extraSeconds, pinned.stepSeconds - made.stepSeconds, 1e-12);
      // Where a value is held is a tie in time, and may go either way.
      EXPECT_NEAR(other.extraBytes, opNamed(pinned, "matmul2").liveBytes - op.liveBytes, 512);
    }
  }
}

TEST(Explanations, AnOpKnowsItsOperandsItsBytesAndItsCollectives) {
  const Plan made = plan(matmulChain({1, 2, 3}), {.devices = 4, .options = {.tensorParallel = 4}});
  EXPECT_THAT(made.ops[0].reads, ElementsAre("x", "weight1"));
  EXPECT_THAT(made.ops[1].reads, ElementsAre("matmul1", "weight2"));
  EXPECT_EQ(made.ops[0].resultBytes, 32 * 16 * 4);
  EXPECT_TRUE(made.ops[0].transfers.empty());
  ASSERT_EQ(made.ops[1].transfers.size(), 1);
  EXPECT_EQ(made.ops[1].transfers[0].kind, ReshardKind::AllReduce);
  EXPECT_EQ(made.ops[1].transfers[0].bytes, 32 * 64 * 4);
  EXPECT_EQ(std::ranges::max(made.ops, {}, &PlannedOp::liveBytes).liveBytes,
            made.peakBytes.total());
}

TEST(Explanations, TheRecipesCostWhatTheirFlagsWould) {
  const Graph graph = smallLlama(8, 2);
  for (const std::optional<TrainingJob>& job :
       {std::optional<TrainingJob>(), {TrainingJob{.loss = Loss::CausalLm, .zero = 1}}}) {
    const Plan made = plan(graph, {.devices = 4, .training = job});
    const auto costOf = [](const Plan& some) {
      return RecipeCost{some.stepSeconds, some.communicationSeconds, some.peakBytes};
    };
    EXPECT_EQ(
        made.dataParallel,
        costOf(
            plan(graph, {.devices = 4, .options = {.mode = Mode::DataParallel}, .training = job})));
    EXPECT_EQ(
        made.tensorParallel,
        costOf(plan(graph, {.devices = 4, .options = {.tensorParallel = 4}, .training = job})));
  }
  EXPECT_FALSE(plan(matmulChain({1}), {.devices = 128}).tensorParallel);
}

TEST(Explanations, AReshardThatTwoReadersShareIsPaidOnce) {
  Graph graph;
  ir::Builder& b = graph.builder;
  const mlir::Value x = b.input("x", {32, 64}, DType::F32);
  for (const ir::Function function : {ir::Function::Exp, ir::Function::Tanh}) {
    const std::string name = stringifyEnum(function).str();
    b.output("out_" + name, ir::Builder::name(b.elementwise(function, {x}), name), DType::F32);
  }
  const Plan free = plan(graph, {.devices = 2, .options = {.shards = shardsOf({"*=((1,1),)"})}});
  PlanRequest request{.devices = 2, .checkpoint = free};
  request.checkpoint->inputs[0].layout.dims[0] = {0};
  const Plan gathered = plan(graph, request);
  ASSERT_EQ(countOf(gathered, ReshardKind::AllGather), 1);
  EXPECT_NEAR(gathered.stepSeconds - free.stepSeconds, gathered.collectives[0].seconds, 1e-12);
}

TEST(Explanations, EqualLayersShareTheirsInACheckpoint) {
  Plan made = plan(gpt2(8, 64), {.devices = 8});
  const size_t whole = encodeStrategyCheckpoint(made).size();
  for (PlannedOp& op : made.ops) op.runnersUp.clear();
  EXPECT_LT(whole, encodeStrategyCheckpoint(made).size() * 115 / 100);
}

}  // namespace
}  // namespace partita::testing

#include <set>

#include "strategy/formats/checkpoint.h"
#include "tests/passes/plan/support.h"
#include "tests/support/random_graphs.h"

namespace partita::testing {
namespace {

using ::testing::HasSubstr;

constexpr int64_t kGpt2Bytes = int64_t{124'439'808} * 4;

int64_t weightBytesOf(const Plan& plan) {
  int64_t bytes = 0;
  for (const PlannedTensor& parameter : plan.parameters) bytes += parameter.bytes;
  return bytes;
}

TEST(Search, SplitsALargeBatchAndProvesThatNothingIsFaster) {
  const Graph graph = gpt2(64, 512);
  const Plan made = plan(graph, {.devices = 8});
  EXPECT_TRUE(made.collectives.empty());
  EXPECT_EQ(toString(opNamed(made, "transformer.h.5.mlp.c_fc").tuples), "((8,1,1),(1,1))");
  EXPECT_EQ(made.search->lowerBoundSeconds, made.stepSeconds);
  EXPECT_LE(
      made.stepSeconds,
      plan(graph, {.devices = 8, .options = {.mode = Mode::DataParallel}}).stepSeconds * 1.001);
  EXPECT_EQ(made.blockCount, 12);
}

TEST(Search, NoPinnedPlanOfAChainIsFaster) {
  const Graph graph = matmulChain({1, 2, 3});
  const std::vector<std::string> ways = {"((1,1),(1,1))", "((3,1),(1,1))", "((1,3),(3,1))",
                                         "((1,1),(1,3))"};
  const PlanRequest open{
      .devices = 3, .cluster = clusterNamed("cpu"), .options = {.memoryLimit = 45'000}};
  double fastest = HUGE_VAL;
  for (int way = 0; way < 64; ++way) {
    PlanRequest pinned = open;
    pinned.options.shards = shardsOf(
        {"matmul1=" + ways[way % 4], "matmul2=" + ways[way / 4 % 4], "matmul3=" + ways[way / 16]});
    pinned.options.memoryLimit.reset();
    const Plan made = plan(graph, pinned);
    if (made.peakBytes.total() <= *open.options.memoryLimit)
      fastest = std::min(fastest, made.stepSeconds);
  }
  const Plan searched = plan(graph, open);
  EXPECT_EQ(searched.stepSeconds, fastest);
  EXPECT_GT(searched.communicationSeconds, 0);
}

TEST(Search, LessMemoryCostsTimeAndSplitsTheWeights) {
  const Graph graph = gpt2(8, 64);
  double seconds = 0;
  for (const int64_t limit : {kGpt2Bytes * 2, kGpt2Bytes * 6 / 10, kGpt2Bytes * 4 / 10}) {
    const Plan made = plan(graph, {.devices = 4, .options = {.memoryLimit = limit}});
    EXPECT_LE(made.peakBytes.total(), limit);
    EXPECT_GE(made.stepSeconds, seconds);
    EXPECT_LE(made.search->lowerBoundSeconds, made.stepSeconds);
    EXPECT_GE(made.search->lowerBoundSeconds, 0.97 * made.stepSeconds);
    seconds = made.stepSeconds;
  }
  EXPECT_LE(seconds, plan(graph, {.devices = 4, .options = {.tensorParallel = 4}}).stepSeconds);
}

TEST(Search, ALimitThatIsTooSmallGetsTheLeastThatWouldDo) {
  const Graph graph = smallLlama(8, 2);
  std::string message;
  try {
    plan(graph, {.devices = 4, .options = {.memoryLimit = 1000}});
  } catch (const Error& error) {
    message = error.what();
  }
  EXPECT_THAT(message, AllOf(HasSubstr("--memory-limit 1000 B"), HasSubstr("weights take"),
                             HasSubstr("lm_head"), HasSubstr("more --devices")));
  const int64_t bytes = std::stoll(message.substr(message.find('(') + 1));
  EXPECT_LE(plan(graph, {.devices = 4, .options = {.memoryLimit = bytes}}).peakBytes.total(),
            bytes);
  EXPECT_THAT(planning(graph, {.devices = 4, .options = {.memoryLimit = bytes - 1}}),
              isRefusedWith(concat(bytes, " bytes")));
}

TEST(Search, MemoryCountsWeightsInputsLiveResultsAndTheWorkspace) {
  const MemoryUse use = plan(matmulChain({1, 2, 3, 4}), {}).peakBytes;
  EXPECT_EQ(use.weights, 4 * 64 * 64 * 4);
  // The input, and two results at a time.
  EXPECT_GE(use.activations, 3 * 32 * 64 * 4);
  EXPECT_LE(use.activations, 3.1 * 32 * 64 * 4);
  EXPECT_EQ(use.staging, 32 << 20);
}

TEST(Search, BadDeviceCountsAreRefused) {
  const Graph graph = matmulChain({1});
  EXPECT_THAT(planning(graph, {.devices = 0}), isRefusedWith("--devices 0"));
  EXPECT_THAT(planning(graph, {.devices = int64_t{1} << 40}), isRefusedWith("--devices"));
}

TEST(Search, EveryKindOfPlanOfRandomGraphsPartitionsAsListedAndComputesTheSame) {
  std::mt19937 random(1);
  for (uint64_t round = 0; round < 24; ++round) {
    SCOPED_TRACE(round);
    Graph graph;
    const ir::NamedTensors given = buildRandomGraph(graph, random);
    PlanRequest request{.devices = Shape{2, 3, 4, 6, 8}[round % 5], .cluster = clusterNamed("cpu")};
    if (round % 4 == 1) request.options.mode = Mode::SemiAuto;
    if (round % 4 >= 2) request.options.randomStrategy = round;
    EXPECT_TRUE(partitionsAsPlanned(graph, request, &given));
  }
}

TEST(RandomStrategy, AlwaysNeedsACollectiveAndDependsOnTheSeedAlone) {
  Graph graph;
  ir::Builder& b = graph.builder;
  b.output("y", b.elementwise(ir::Function::Exp, {b.input("x", {3}, DType::F32)}), DType::F32);
  const Graph llama = smallLlama(8, 2);
  std::set<std::string> files;
  for (uint64_t seed = 0; seed < 30; ++seed) {
    EXPECT_FALSE(
        plan(graph, {.devices = 2, .options = {.randomStrategy = seed}}).collectives.empty());
  }
  for (const uint64_t seed : {1, 2, 3, 2, 1}) {
    files.insert(
        encodeStrategyCheckpoint(plan(llama, {.devices = 6, .options = {.randomStrategy = seed}})));
  }
  EXPECT_EQ(files.size(), 3);
  EXPECT_TRUE(partitionsAsPlanned(
      llama, {.devices = 8, .options = {.randomStrategy = 1}, .dtype = DType::BF16}));
}

TEST(Recipe, TensorParallelGpt2HoldsAQuarterAndSumsTwiceALayer) {
  const Plan made = plan(gpt2(2, 8), {.devices = 8, .options = {.tensorParallel = 4}});
  EXPECT_LE(weightBytesOf(made), 0.26 * kGpt2Bytes);
  EXPECT_EQ(toString(opNamed(made, "transformer.h.0.attn.c_attn").tuples), "((2,1,1),(1,4))");
  EXPECT_EQ(toString(opNamed(made, "transformer.h.0.mlp.c_proj").tuples), "((2,1,4),(4,1))");
  EXPECT_EQ(parameterNamed(made, "transformer.wte.weight").slices, Shape({4, 1}));
  ASSERT_EQ(made.collectives.size(), 1);
  EXPECT_EQ(countOf(made, ReshardKind::AllReduce), 2 * 12 + 1);
}

TEST(Recipe, HeadsThatDoNotDivideStillNeedOnlySums) {
  for (const auto& [heads, keyHeads, devices] :
       {std::tuple(7, 7, 2), {7, 1, 3}, {7, 7, 8}, {8, 2, 4}}) {
    const Graph graph = smallLlama(heads, keyHeads);
    const PlanRequest request{.devices = devices, .options = {.tensorParallel = devices}};
    const Plan made = plan(graph, request);
    EXPECT_EQ(parameterNamed(made, "model.layers.1.self_attn.o_proj.weight").slices,
              Shape({1, devices}));
    EXPECT_EQ(parameterNamed(made, "lm_head.weight").slices, Shape({devices, 1}));
    EXPECT_EQ(countOf(made, ReshardKind::AllReduce), 2 * 2 + 1);
    EXPECT_EQ(made.collectives.size(), 1);
    EXPECT_TRUE(partitionsAsPlanned(graph, request));
  }
}

TEST(Recipe, ContextParallelSplitsTheSequenceAndGathersKeysAndValues) {
  const Plan made = plan(smallLlama(8, 2),
                         {.devices = 12, .options = {.tensorParallel = 2, .contextParallel = 3}});
  EXPECT_EQ(toString(opNamed(made, "model.layers.0.mlp.up_proj").tuples), "((2,3,1),(2,1))");
  // Two a layer, and the padding mask once.
  EXPECT_EQ(countOf(made, ReshardKind::AllGather), 2 * 2 + 1);
}

TEST(Recipe, AChainOfProductsAlternatesColumnsAndRows) {
  const Plan made =
      plan(matmulChain({1, 2, 3, 4}),
           {.devices = 4,
            .options = {.shards = shardsOf({"matmul4=((4,1),(1,1))"}), .tensorParallel = 4}});
  EXPECT_EQ(made.parameters[0].slices, Shape({1, 4}));
  EXPECT_EQ(made.parameters[1].slices, Shape({4, 1}));
  EXPECT_EQ(made.parameters[2].slices, Shape({1, 4}));
  EXPECT_EQ(made.parameters[3].slices, Shape({1, 1}));
  EXPECT_THAT(notesOf(made),
              HasSubstr("--shard takes the place of --tensor-parallel 4 for matmul4"));
}

TEST(Recipe, OneThatCannotBeHonouredIsRefused) {
  const Graph graph = matmulChain({1});
  EXPECT_THAT(planning(graph, {.devices = 8, .options = {.tensorParallel = 3}}),
              isRefusedWith("--tensor-parallel 3", "--devices 8"));
  EXPECT_THAT(
      planning(graph, {.devices = 8, .options = {.tensorParallel = 4, .contextParallel = 4}}),
      isRefusedWith("--context-parallel 4", "--devices 8"));
  EXPECT_THAT(planning(graph, {.devices = 2, .options = {.contextParallel = 2}}),
              isRefusedWith("no sequence"));
  EXPECT_THAT(planning(graph, {.devices = 128, .options = {.tensorParallel = 128}}),
              isRefusedWith("no heads"));
}

}  // namespace
}  // namespace partita::testing

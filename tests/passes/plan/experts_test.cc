// Expert layers in the search: their splits, their prices, their memory and their blocks.

#include "strategy/formats/checkpoint.h"
#include "strategy/plan/parallelism.h"
#include "tests/passes/plan/random_jobs.h"

namespace partita::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;

constexpr ExpertSizes kLarge{.layers = 4, .width = 2048, .inner = 1024, .experts = 64, .slots = 4};

PlanRequest training(int64_t devices, v1::PlanOptions options = {}) {
  return {.devices = devices,
          .options = std::move(options),
          .training = TrainingJob{.loss = Loss::CausalLm},
          .searchesPipeline = true,
          .findsRunnersUp = false,
          .dtype = DType::BF16};
}

std::vector<PlannedOp> groupedDotsOf(const Plan& plan) {
  std::vector<PlannedOp> ops = plan.ops;
  std::erase_if(ops, [](const PlannedOp& op) { return op.kind != "grouped_dot"; });
  return ops;
}

// Of every grouped product's weights.
std::set<int64_t> expertSlicesOf(const Plan& plan) {
  std::set<int64_t> counts;
  for (const PlannedOp& op : groupedDotsOf(plan)) counts.insert(op.tuples[1][0]);
  return counts;
}

TEST(Experts, TheSearchSplitsThemOverTheBatchsDevicesAndNoPinBeatsIt) {
  PlanRequest request = training(8);
  const Graph graph = withExperts(kLarge, 8, 2048);
  const Plan searched = plan(graph, request);
  const Parallelism layout = *parallelismOf(searched);
  EXPECT_GT(layout.expert, layout.tensor * layout.context);
  EXPECT_EQ(assumedLoadOf(searched), 1.2);
  EXPECT_GE(searched.search->lowerBoundSeconds, 0.99 * searched.stepSeconds);
  for (const int64_t ways : {1, 2, 8}) {
    request.options.expertParallel = ways;
    const Plan pinned = plan(graph, request);
    EXPECT_THAT(expertSlicesOf(pinned), ElementsAre(ways));
    EXPECT_LE(searched.stepSeconds, pinned.stepSeconds * 1.003) << ways;
  }
}

TEST(Experts, ThePinCombinesWithTheOtherFlagsAndNeedNotDivideThem) {
  const Graph graph = withExperts({}, 8, 16);
  for (v1::PlanOptions options :
       std::vector<v1::PlanOptions>{{},
                                    {.mode = Mode::SemiAuto},
                                    {.tensorParallel = 2},
                                    {.tensorParallel = 8},
                                    {.contextParallel = 2},
                                    {.pipeline = 2},
                                    {.randomStrategy = 5},
                                    {.shards = shardsOf({"lm_head=((8,1,1),(1,1))"})}}) {
    options.expertParallel = 4;
    const Plan made = plan(graph, training(8, options));
    EXPECT_THAT(expertSlicesOf(made), ElementsAre(4));
    EXPECT_EQ(parallelismOf(made)->expert, 4);
  }
  EXPECT_THAT(expertSlicesOf(plan(graph, {.devices = 7, .options = {.expertParallel = 7}})),
              ElementsAre(7));
}

TEST(Experts, APinThatCannotApplyIsRefused) {
  const Graph graph = withExperts({}, 8, 16), dense = smallLlama(8, 2);
  EXPECT_THAT(planning(dense, {.devices = 2, .options = {.expertParallel = 2}}),
              isRefusedWith("--expert-parallel 2: the model has no experts"));
  EXPECT_THAT(planning(graph, {.devices = 4, .options = {.expertParallel = 3}}),
              isRefusedWith("--expert-parallel 3 does not divide --devices 4"));
  EXPECT_THAT(planning(graph, {.devices = 4, .options = {.pipeline = 2, .expertParallel = 4}}),
              isRefusedWith("2 devices of each of 2 stages", "fewer"));
  EXPECT_THAT(
      planning(graph, {.devices = 4, .options = {.mode = Mode::DataParallel, .expertParallel = 2}}),
      isRefusedWith("takes no --expert-parallel"));
}

TEST(Experts, ALayerFollowsItsOnePinnedOp) {
  const Graph graph = withExperts({.layers = 1}, 8, 16);
  const std::string down = groupedDotsOf(plan(graph, {})).back().name;
  for (const Mode mode : {Mode::Auto, Mode::SemiAuto}) {
    const Plan made =
        plan(graph,
             {.devices = 4,
              .options = {.mode = mode, .shards = {{down, {{2, 1, 1, 2}, {2, 1, 2}, {1, 1, 1}}}}}});
    EXPECT_EQ(toString(groupedDotsOf(made).front().tuples), "((1,1,1),(2,1,2,1),(1,1,1))");
  }
}

TEST(Experts, ASavedPlanLoadsUnchangedAdaptsAndYieldsToTheFlag) {
  const Graph graph = withExperts({}, 8, 16);
  const Plan saved = plan(graph, {.devices = 4, .options = {.expertParallel = 2}});
  PlanRequest request{.devices = 4,
                      .checkpoint = decodeStrategyCheckpoint(encodeStrategyCheckpoint(saved), "f")};
  EXPECT_EQ(parallelismOf(*request.checkpoint)->expert, 2);
  EXPECT_TRUE(encodeStrategyCheckpoint(plan(graph, request)) == encodeStrategyCheckpoint(saved));
  request.options.expertParallel = 4;
  EXPECT_THAT(expertSlicesOf(plan(graph, request)), ElementsAre(4));
  request.devices = 8;
  request.options = {.adaptStrategy = true};
  EXPECT_THAT(expertSlicesOf(plan(graph, request)), ElementsAre(2));
}

TEST(Experts, RandomStrategiesMostlySplitALayerAlike) {
  const Graph graph = withExperts({.layers = 1}, 8, 16);
  int apart = 0, split = 0;
  for (uint64_t seed = 0; seed < 24; ++seed) {
    const std::set<int64_t> counts =
        expertSlicesOf(plan(graph, {.devices = 4, .options = {.randomStrategy = seed}}));
    apart += counts.size() > 1 ? 1 : 0;
    split += *counts.begin() > 1 ? 1 : 0;
  }
  EXPECT_THAT(apart, AllOf(::testing::Gt(0), ::testing::Lt(8)));
  EXPECT_GT(split, 6);
}

TEST(Experts, WorkFollowsTheSlotsAndMemoryTheWorstRouting) {
  constexpr int64_t kTokens = int64_t{8} * 2048;
  ExpertSizes many = kLarge;
  many.experts *= 2;
  const Plan few = plan(withExperts(kLarge, 8, 2048), {.dtype = DType::BF16});
  const Plan split =
      plan(withExperts(many, 8, 2048), {.devices = 8,
                                        .options = {.mode = Mode::SemiAuto, .expertParallel = 8},
                                        .dtype = DType::BF16});
  // Only the routers' products grow.
  EXPECT_EQ(split.modelFlops - few.modelFlops,
            2 * kLarge.layers * kTokens * kLarge.width * kLarge.experts);
  // Every token may choose this device's experts, for the gate and the up projection.
  EXPECT_EQ(groupedDotsOf(split).front().resultBytes,
            kTokens * kLarge.slots * 2 * kLarge.inner * 2);
}

TEST(Experts, OneTokenReadsOnlyTheWeightsThatItChose) {
  const Cluster cluster = clusterNamed("h100");
  const Plan made = plan(withExperts(kLarge, 1, 1), {.dtype = DType::BF16});
  const double reading = static_cast<double>(kLarge.slots * 2 * kLarge.inner * kLarge.width * 2) /
                         cluster.memoryBytesPerSecond;
  EXPECT_THAT(groupedDotsOf(made).front().seconds,
              AllOf(::testing::Ge(reading), ::testing::Le(reading + 8 * cluster.launchSeconds)));
}

TEST(Experts, TheEstimateAgreesWithTheFinishedStep) {
  const Graph graph = withExperts(kLarge, 256, 2048);
  struct Case {
    v1::PlanOptions options;
    int zero;
    Recompute recompute;
  };
  using enum Recompute;
  for (const auto& [options, zero, recompute] : std::vector<Case>{
           {{.tensorParallel = 1, .microbatches = 2, .expertParallel = 1}, 1, None},
           {{.tensorParallel = 1, .microbatches = 2, .expertParallel = 8}, 1, Selective},
           {{.tensorParallel = 2, .microbatches = 4, .expertParallel = 4}, 3, Full},
           {{.tensorParallel = 1, .pipeline = 2, .microbatches = 8, .expertParallel = 4},
            1,
            Full}}) {
    PlanRequest request = training(8, options);
    request.training->zero = zero;
    request.training->recompute = recompute;
    const BuiltPlan built = buildPlan(*prepared(graph, request), request);
    EXPECT_NEAR(built.timeError(), 0, 0.04) << built.description;
    EXPECT_GE(built.memoryError(), -0.01) << built.description;
    // The search counts rows that are put off once more, as they are made.
    EXPECT_LE(built.memoryError(), built.finished.pipeline.splitsBackward() ? 0.55 : 0.1)
        << built.description;
  }
}

TEST(Experts, EveryLayerIsInABlockWhereverTheDenseOnesLie) {
  for (const char* dense : {"[0]", "[0, 1]", "[1]", "[4]", "[1, 3]", "[0, 3, 4]"}) {
    const Plan made = plan(withExperts({.layers = 5, .dense = dense}, 2, 8), {});
    std::map<int, std::set<std::optional<int64_t>>> blocks;
    for (const PlannedOp& op : made.ops) {
      if (op.name.starts_with("model.layers.") && !op.parameters.empty())
        blocks[op.name[13] - '0'].insert(op.block);
    }
    ASSERT_EQ(blocks.size(), 5);
    for (const auto& [layer, some] : blocks)
      EXPECT_THAT(some, ElementsAre(::testing::Ne(std::nullopt))) << dense << ": layer " << layer;
  }
}

TEST(Experts, NoPipelineIsCutInsideALayer) {
  const Graph graph = withExperts({.layers = 1}, 8, 16);
  for (const int64_t stages : {4, 9, 24}) {
    const std::vector<PlannedOp> dots =
        groupedDotsOf(plan(graph, {.devices = stages, .options = {.pipeline = stages}}));
    EXPECT_EQ(dots.front().chunk, dots.back().chunk) << stages;
  }
}

}  // namespace
}  // namespace partita::testing

// Products overlapped with their collectives: what the step hides, and what the search knows of it.

#include "passes/plan/pricing/parts.h"

#include "tests/passes/plan/random_jobs.h"

namespace partita::testing {
namespace {

using backend::Launch;

constexpr int64_t kWidth = 8192, kSequence = 8192;

BuiltPlan tensorParallel(std::optional<int64_t> parts, bool trains, v1::PlanOptions options = {}) {
  const Graph graph = fromConfig(
      R"({"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 32000,
          "max_position_embeddings": 8192, "hidden_size": 8192, "intermediate_size": 28672,
          "num_attention_heads": 64, "num_key_value_heads": 8, "num_hidden_layers": 4})",
      1, kSequence);
  options.tensorParallel = 8;
  options.overlapChunks = parts;
  PlanRequest request{.devices = 8, .options = options, .findsRunnersUp = false};
  request.dtype = DType::BF16;
  if (trains) request.training = {.loss = Loss::CausalLm, .zero = 0, .recompute = Recompute::None};
  return buildPlan(*prepared(graph, request), request);
}

// Of the blocks' activations, the share of bytes that is started before a product and waited for
// after it.
double hiddenShareOf(const BuiltPlan& built) {
  const std::vector<Launch>& launches = built.step.stages.front().launches;
  std::set<int64_t> hidden;
  int64_t lastProduct = -1;
  for (auto [at, launch] : llvm::enumerate(launches)) {
    if (launch.work.kind == backend::Work::Kind::Product) lastProduct = static_cast<int64_t>(at);
    if (launch.isWait && launch.waitsFor.front() < lastProduct)
      hidden.insert(launch.waitsFor.front());
  }
  double all = 0, beside = 0;
  for (auto [at, launch] : llvm::enumerate(launches)) {
    if (launch.name.find(".layers.") == std::string::npos) continue;
    for (const backend::StepCollective& some : launch.collectives) {
      all += static_cast<double>(some.bytes);
      if (launch.stream == backend::Stream::Urgent && hidden.contains(static_cast<int64_t>(at)))
        beside += static_cast<double>(some.bytes);
    }
  }
  return beside / all;
}

TEST(Parts, AllButOnePartOfEachCollectiveTravelsBesideAProduct) {
  EXPECT_EQ(hiddenShareOf(tensorParallel(1, /*trains=*/false)), 0);
  EXPECT_NEAR(hiddenShareOf(tensorParallel(4, /*trains=*/false)), 0.75, 0.05);
}

TEST(Parts, TheBackwardPassHidesWholeCollectivesBehindTheWeightsGradients) {
  // With all-reduces that is one of two; with a split sequence at least one of four.
  EXPECT_GE(hiddenShareOf(tensorParallel(1, /*trains=*/true)), 0.24);
  EXPECT_GE(hiddenShareOf(tensorParallel(4, /*trains=*/true)), 0.78);
}

TEST(Parts, WithASplitSequenceEachGatherAndReduceScatterIsHiddenAndPriced) {
  const Shape rows = {1, 8, 1};
  const BuiltPlan built = tensorParallel(4, /*trains=*/true,
                                         {.shards = {{"model.layers.*layernorm", {rows, {1}}},
                                                     {"model.layers.*.self_attn/add", {rows, rows}},
                                                     {"model.layers.*.mlp/add", {rows, rows}}}});
  EXPECT_GE(countOf(built.finished, ReshardKind::ReduceScatter), 4 * 4 * 4);
  EXPECT_GE(hiddenShareOf(built), 0.78);
  EXPECT_NEAR(built.timeError(), 0, 0.02);
  EXPECT_GE(built.memoryError(), 0);
}

TEST(Parts, NothingTravelsBesideAProductWithoutOverlap) {
  EXPECT_EQ(hiddenShareOf(tensorParallel({}, true, {.disable = {Optimization::Overlap}})), 0);
}

TEST(Parts, TheSearchChoosesThemAndSeesWhatTheySave) {
  for (const bool trains : {false, true}) {
    const BuiltPlan whole = tensorParallel(1, trains), chosen = tensorParallel({}, trains);
    // Each of the eight sums of the forward pass takes over 500 us, of which a fifth must go.
    EXPECT_GT(whole.finished.stepSeconds - chosen.finished.stepSeconds, 8 * 100e-6);
    EXPECT_NEAR(whole.timeError(), 0, 0.02);
    EXPECT_NEAR(chosen.timeError(), 0, 0.02);
    EXPECT_GE(chosen.memoryError(), -0.001);
  }
}

backend::ProductPair summed(int64_t rows) {
  const auto result = static_cast<double>(2 * rows * kWidth);
  return {.group = {0},
          .members = 8,
          .bytes = 2 * rows * kWidth,
          .product = {.kind = backend::Work::Kind::Product,
                      .readBytes = result + 2.0 * kWidth * kWidth,
                      .writtenBytes = result,
                      .batch = 1,
                      .m = rows,
                      .n = kWidth,
                      .k = kWidth,
                      .isHalf = true},
          .slabs = rows};
}

TEST(Parts, OnlyLargePairsOnGpusAreCutUnlessTheCountIsPinned) {
  const CostModel gpus(clusterNamed("h100"), {{8}}), cpus(clusterNamed("cpu"), {{8}});
  EXPECT_GT(passes::chooseParts(summed(kSequence), {}, gpus).count, 1);
  EXPECT_EQ(passes::chooseParts(summed(16), {}, gpus).count, 1);
  EXPECT_EQ(passes::chooseParts(summed(kSequence), {}, cpus).count, 1);
  EXPECT_EQ(passes::chooseParts(summed(kSequence), 3, cpus).count, 3);
  EXPECT_EQ(passes::chooseParts(summed(2), 3, gpus).count, 2);
}

TEST(Parts, RandomStrategiesDrawTheCountUnlessItIsPinned) {
  std::set<std::optional<int64_t>> drawn;
  for (uint64_t seed = 0; seed < 32; ++seed) {
    v1::PlanOptions options{.randomStrategy = seed};
    drawn.insert(passes::pinnedPartsOf(options));
    options.overlapChunks = 7;
    EXPECT_EQ(passes::pinnedPartsOf(options), 7);
  }
  EXPECT_THAT(drawn, ::testing::ElementsAre(1, 2, 3, 4));
}

TEST(Parts, RandomStrategiesPairEveryCountWithEitherSchedule) {
  const Graph graph = matmulChain({1, 2});
  std::set<std::pair<int64_t, ScheduleKind>> drawn;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    const PlanRequest request{.devices = 2,
                              .options = pinning({2, 1, 2}, {.randomStrategy = seed}),
                              .training = TrainingJob{.recompute = Recompute::None}};
    drawn.emplace(*passes::pinnedPartsOf(request.options), plan(graph, request).pipeline.schedule);
  }
  EXPECT_EQ(drawn.size(), 8);
}

}  // namespace
}  // namespace partita::testing

// Losses that make their logits a few rows at a time.

#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "passes/autodiff/train.h"
#include "passes/partition/partition.h"
#include "tests/passes/plan/random_jobs.h"
#include "tests/support/gradients.h"

namespace partita::testing {
namespace {

constexpr int64_t kVocabulary = 1 << 15, kTokens = 4096;
constexpr int64_t kLogitBytes = kVocabulary * kTokens * 4;

// Its logits are soft-capped.
Graph gemma(int64_t vocabulary, bool isTied, int64_t batch, int64_t seq) {
  return fromConfig(
      concat(R"({"model_type": "gemma2", "architectures": ["Gemma2ForCausalLM"],
                               "num_hidden_layers": 2, "hidden_size": 16, "intermediate_size": 24,
                               "head_dim": 8, "num_attention_heads": 2, "num_key_value_heads": 2,
                               "query_pre_attn_scalar": 8, "final_logit_softcapping": 2.0,
                               "vocab_size": )",
             vocabulary, R"(, "tie_word_embeddings": )", isTied ? "true" : "false", "}"),
      batch, seq);
}

PlanRequest training(std::optional<int64_t> chunks, int64_t devices = 1,
                     const v1::PlanOptions& options = {}) {
  return {.devices = devices,
          .options = options,
          .training = TrainingJob{.loss = Loss::CausalLm, .lossChunks = chunks}};
}

ir::NamedTensors randomData(mlir::ModuleOp graph, int64_t vocabulary) {
  std::mt19937 random(1);
  ir::NamedTensors data;
  for (ir::ParameterOp op : ir::bodyOf(graph).getOps<ir::ParameterOp>()) {
    ir::Tensor weight = randomTensor(DType::F32, op.getShape().vec(), random);
    for (int64_t at = 0; at < weight.size(); ++at) weight.setReal(at, weight.real(at) / 8);
    data[ir::nameOf(op)] = weight;
  }
  const Shape shape = (*ir::bodyOf(graph).getOps<ir::InputOp>().begin()).getShape().vec();
  data["input_ids"] = randomTensor(DType::I64, shape, random, vocabulary);
  ir::Tensor labels = data["input_ids"];
  for (int64_t at = 0; at < labels.size(); at += 3) labels.set(at, {.integer = -100});
  data[training::kLabels] = labels;
  return data;
}

ir::NamedTensors gradientsOf(const Graph& graph, PlanRequest request,
                             const ir::NamedTensors& data) {
  request.training->optimizer = Optimizer::None;
  const mlir::OwningOpRef<mlir::ModuleOp> copy = prepared(graph, request);
  passes::buildTrainingStep(*copy, *passes::planGraph(*copy, request).training);
  EXPECT_GE(countOps(*copy, "cross_entropy"), request.training->lossChunks.value_or(1));
  passes::runPasses(*copy, passes::partitionPasses());
  return ir::interpret(*copy, data);
}

TEST(LossChunks, GiveTheWholeLossAndItsGradientsUnderAnyLayout) {
  const std::vector<std::pair<int64_t, v1::PlanOptions>> layouts = {
      {1, {}},
      {2, {.mode = Mode::DataParallel}},
      {2, {.tensorParallel = 2}},
      {3, {.contextParallel = 3}},
      {4, {.tensorParallel = 2, .contextParallel = 2}},
      {2, pinning({.stages = 2, .microbatches = 2})},
      {2,
       pinning({.stages = 2, .microbatches = 2}, {.pipelineSchedule = ScheduleKind::ZeroBubble})},
      {3, {.randomStrategy = 1}},
      {4, {.randomStrategy = 2}}};
  for (const bool isTied : {false, true}) {
    const Graph graph = gemma(23, isTied, 2, 7);
    const ir::NamedTensors data = randomData(graph.module, 23);
    const ir::NamedTensors want = gradientsOf(graph, training(1), data);
    for (const auto& [index, layout] : llvm::enumerate(layouts)) {
      SCOPED_TRACE(concat("layout ", index, isTied ? ", tied" : ""));
      PlanRequest request = training(3, layout.first, layout.second);
      request.training->zero = static_cast<int>((index + isTied) % 4);
      request.training->recompute = static_cast<Recompute>(index % 3);
      EXPECT_TRUE(areCloseGradients(gradientsOf(graph, request, data), want));
    }
  }
}

BuiltPlan built(const Graph& graph, const PlanRequest& request) {
  return buildPlan(*prepared(graph, request), request);
}

double multiplicationsOf(const backend::Summary& step) {
  double total = 0;
  for (const backend::Launch& launch : step.stages.front().launches) {
    const backend::Work& work = launch.work;
    if (work.kind == backend::Work::Kind::Product)
      total += static_cast<double>(launch.turns * work.batch * work.m * work.n * work.k);
  }
  return total;
}

TEST(LossChunks, AStepHoldsAFewOfThemAndMultipliesNoMore) {
  const Graph graph = gemma(kVocabulary, false, 1, kTokens);
  for (const char* cluster : {"h100", "cpu"}) {
    for (const bool isFrozen : {false, true}) {
      SCOPED_TRACE(concat(cluster, isFrozen ? ", frozen" : ""));
      PlanRequest request = training(1);
      request.cluster = clusterNamed(cluster);
      if (isFrozen) request.training->frozen = {"lm_head.*"};
      const BuiltPlan whole = built(graph, request);
      request.training->lossChunks = 16;
      const BuiltPlan cut = built(graph, request);
      EXPECT_GT(whole.step.activationBytes, kLogitBytes);
      EXPECT_LT(cut.step.activationBytes, kLogitBytes / 3);
      EXPECT_EQ(multiplicationsOf(cut.step), multiplicationsOf(whole.step));
      EXPECT_GE(cut.memoryError(), 0);
      EXPECT_LT(cut.memoryError(), 1);
    }
  }
}

TEST(LossChunks, TheSearchTakesThemOnlyWhenMemoryIsShort) {
  const Graph graph = gemma(kVocabulary, true, 1, kTokens);
  const Plan roomy = plan(graph, training({}));
  EXPECT_EQ(roomy.training->lossChunks, std::nullopt);

  const int64_t limit = roomy.cluster.workspaceBytes + kLogitBytes;
  const Plan tight = plan(graph, training({}, 1, {.memoryLimit = limit}));
  EXPECT_GT(tight.training->lossChunks, 1);
  EXPECT_LE(tight.peakBytes.total(), limit);
  EXPECT_GT(tight.stepSeconds, roomy.stepSeconds);
  EXPECT_THAT(planning(graph, training(1, 1, {.memoryLimit = limit})),
              isRefusedWith("no plan fits"));

  PlanRequest loading = training({});
  loading.checkpoint = tight;
  EXPECT_EQ(plan(graph, loading).training->lossChunks, tight.training->lossChunks);
}

TEST(LossChunks, AreRefusedForALossWithoutLogits) {
  const Graph graph = matmulChain({1, 2});
  PlanRequest request = training(4);
  request.training->loss = Loss::Mse;
  EXPECT_THAT(planning(graph, request), isRefusedWith("--loss-chunks 4", "use --loss-chunks 1"));
}

}  // namespace
}  // namespace partita::testing

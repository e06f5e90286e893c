// Generated pipelines: their numbers on both targets, their memory, and the length of their source.

#include "gmock/gmock.h"

#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "passes/autodiff/train.h"
#include "passes/partition/partition.h"
#include "tests/backend/compiled.h"
#include "tests/passes/pipeline/support.h"
#include "tests/support/gradients.h"

namespace partita::testing {
namespace {

class Pipelines : public OnTarget {
 protected:
  static ir::NamedTensors run(Graph& graph, const backend::Options& options,
                              const ir::NamedTensors& inputs) {
    return Compiled(graph.module, options).run(inputs, "PARTITA_TWIN_ORDER=reverse");
  }

  void expectOneDevicesGradients(const Pipeline& pipeline, int zero, Recompute recompute);

  std::mt19937 random = huntingSeed(static_cast<int>(GetParam()));
  Graph graph;
  TemporaryFolder weights;
};
INSTANTIATE_TEST_SUITE_P(Both, Pipelines, OnTarget::both(), OnTarget::name);

TEST_P(Pipelines, InferAsOneDeviceDoes) {
  const ir::NamedTensors inputs = storeWeights(graph, buildRandomNetwork(graph, random), weights);
  const ir::NamedTensors expected = ir::interpret(graph.module, inputs);
  // Two rows on three ranks leave a slice empty.
  passes::shrinkToMicrobatch(graph.module, 6);
  assignRandomStrategies(graph.module, 3, random);
  assignRandomChunks(graph.module, {2, 2, 6}, random);
  backend::Options compiling = options();
  compiling.batchRows = passes::buildInferenceStep(graph.module);
  EXPECT_TRUE(areClose(run(graph, compiling, inputs), expected));
}

TEST_P(Pipelines, GiveOneDevicesGradientsOfRandomGraphs) {
  ir::NamedTensors inputs = buildRandomGraphs(graph, 2, random);
  ASSERT_TRUE(attachLossToAllOutputs(graph, inputs, random));
  const ir::NamedTensors expected = train(graph.module, gradientJob(), inputs);
  assignRandomStrategies(graph.module, 2, random);
  assignRandomChunks(graph.module, {3, 2, 1}, random);
  backend::Options compiling = options();
  compiling.training = passes::buildTrainingStep(graph.module, gradientJob(Recompute::Selective));
  EXPECT_TRUE(areCloseGradients(run(graph, compiling, inputs), expected));
}

void Pipelines::expectOneDevicesGradients(const Pipeline& pipeline, int zero, Recompute recompute) {
  ir::NamedTensors inputs = storeWeights(graph, buildRandomNetwork(graph, random), weights);
  inputs[training::kLabels] = randomTensor(DType::I64, {12}, random, 7);
  inputs[training::kRandomKey] = ir::Tensor::ofIntegers(DType::I64, {}, {5});
  inputs[training::kDrops] = ir::Tensor::ofIntegers(DType::Bool, {}, {1});
  TrainingJob job{.loss = Loss::CrossEntropy, .optimizer = Optimizer::None};
  passes::attachLoss(graph.module, job);
  ir::NamedTensors expected = train(graph.module, job, inputs);
  expected.erase("gradient/gate");  // Microbatches give no input a gradient.

  job.microbatches = pipeline.microbatches;
  job.zero = zero;
  job.recompute = recompute;
  passes::shrinkToMicrobatch(graph.module, job.microbatches);
  assignRandomStrategies(graph.module, 2, random);
  assignRandomChunks(graph.module, pipeline, random);
  backend::Options compiling = options();
  compiling.training = passes::buildTrainingStep(graph.module, job);
  EXPECT_TRUE(areCloseGradients(run(graph, compiling, inputs), expected));
}

TEST_P(Pipelines, GiveOneDevicesGradientsOverMoreMicrobatchesThanSlots) {
  expectOneDevicesGradients(drawPipeline(6, false, random), 0, Recompute::None);
}

TEST_P(Pipelines, GiveOneDevicesGradientsUnderZeroBubble) {
  expectOneDevicesGradients({3, 1, 6, ScheduleKind::ZeroBubble}, 0, Recompute::None);
}

TEST_P(Pipelines, GiveOneDevicesGradientsUnderZeroBubbleWithVirtualStagesAndZero) {
  expectOneDevicesGradients({2, 2, 6, ScheduleKind::ZeroBubble}, 2, Recompute::Selective);
}

// A library reads its operands from memory, so each stage must write such a constant itself.
TEST_P(Pipelines, GiveEachStageTheSplatsThatItsProductsRead) {
  ir::Builder& b = graph.builder;
  const mlir::Value halves =
      b.constant(ir::Tensor::ofReals(DType::F32, {2, 2}, {0.5, 0.5, 0.5, 0.5}));
  mlir::Value h = b.input("x", {2, 2}, DType::F32);
  for (const int64_t chunk : {0, 1}) {
    h = b.matmul(h, halves);
    ir::setChunk(h.getDefiningOp(), chunk);
  }
  b.output("y", h, DType::F32);
  ir::setPipeline(graph.module, {2, 1, 1});
  backend::Options compiling = options();
  compiling.batchRows = passes::buildInferenceStep(graph.module);
  const ir::NamedTensors inputs = {{"x", ir::Tensor::ofReals(DType::F32, {2, 2}, {1, 3, 5, 7})}};
  EXPECT_THAT(run(graph, compiling, inputs).at("y").reals(), ::testing::ElementsAre(2, 2, 6, 6));
}

std::unique_ptr<Compiled> compileEqualLayers(int64_t layers, const Pipeline& pipeline) {
  Graph graph;
  buildEqualLayers(graph, layers, pipeline);
  const TrainingJob job{.microbatches = pipeline.microbatches};
  passes::attachLoss(graph.module, job);
  backend::Options options{.target = backend::Target::Cuda, .randomWeights = 1};
  options.training = passes::buildTrainingStep(graph.module, job);
  return std::make_unique<Compiled>(graph.module, options);
}

TEST(Memory, OfAStageGrowsWithTheDepthAndNotWithTheMicrobatches) {
  // The second stage holds no input, and always has two layers.
  const auto secondStage = [](int64_t stages, int64_t microbatches, int64_t virtualStages = 1) {
    const Pipeline pipeline{stages, virtualStages, microbatches};
    return compileEqualLayers(2 * pipeline.chunks(), pipeline)->summary().stages[1];
  };
  EXPECT_EQ(secondStage(4, 4).activationBytes, secondStage(4, 64).activationBytes);
  EXPECT_EQ(secondStage(4, 16, 2).activationBytes, secondStage(4, 64, 2).activationBytes);

  // Each later stage keeps one more microbatch under way, with at least its two layers' inputs.
  const int64_t perStage = secondStage(4, 64).slotBytes - secondStage(3, 64).slotBytes;
  EXPECT_GE(perStage, 2 * 8 * 64 * 4);
  EXPECT_EQ(secondStage(8, 64).activationBytes - secondStage(3, 64).activationBytes, 5 * perStage);
}

// Stage 1 of 4 with 4 chunks has 17 microbatches under way, and its chunks' own peaks add up to 21.
TEST(Memory, OfInterleavedChunksIsShared) {
  const auto slotBytes = [](const Pipeline& pipeline) {
    return compileEqualLayers(8 * pipeline.chunks(), pipeline)->summary().stages[1].slotBytes;
  };
  const int64_t each = slotBytes({5, 1, 16}) - slotBytes({4, 1, 16});
  EXPECT_GE(slotBytes({4, 4, 16}), 17 * each);
  EXPECT_LT(slotBytes({4, 4, 16}), 18 * each);
}

TEST(Summary, ListsEachCutsSends) {
  const auto compiled = compileEqualLayers(6, {3, 1, 5});
  ASSERT_EQ(compiled->summary().sends.size(), 4);
  for (const backend::StepSend& send : compiled->summary().sends) {
    EXPECT_NE(send.chunk, send.isBackward ? 0 : 2);
    EXPECT_EQ(send.bytes, 8 * 64 * 4);
    EXPECT_EQ(send.turns, 5);
  }
}

TEST(Source, GrowsWithNeitherLayersNorStages) {
  // Both are deep enough that no kernels merge from end to end, and that updates fill batches.
  const auto few = compileEqualLayers(288, {3, 1, 8}), many = compileEqualLayers(1024, {8, 2, 8});
  const auto launchesIn = [](const Compiled& compiled) {
    return llvm::StringRef(compiled.source()).count("launchEarly(");
  };
  EXPECT_EQ(many->summary().kernels, few->summary().kernels);
  EXPECT_LE(launchesIn(*many), launchesIn(*few));
}

}  // namespace
}  // namespace partita::testing

#include "strategy/formats/checkpoint.h"

#include <zlib.h>

#include "base/support/files.h"
#include "tests/strategy/refusals.h"

namespace partita {
namespace {

using testing::isRefusedWith;

Plan loadCheckpoint(const std::filesystem::path& path) {
  return decodeStrategyCheckpoint(MappedFile(path).bytes(), path.string());
}

// What version_1.strategy holds.
Plan samplePlan() {
  const Layout rows{{{0, 1}, {}}};
  return {.mesh = {{3, 2}},
          .pipeline = {.microbatches = 3},
          .cluster = {"rack",
                      90,
                      1 << 30,
                      1e12,
                      2e12,
                      3e11,
                      1e-6,
                      {{"near", 2, 1e-6, 2e-6, 4e10}, {"far", 0, 3e-6, 4e-6, 5e9}},
                      4096},
          .dims = {{"batch", 12}, {"seq", 5}},
          .dtype = DType::BF16,
          .training =
              TrainingJob{
                  Loss::CausalLm, "y", Optimizer::Sgd, {"bias*"}, 0.25, 3, 2, Recompute::Selective},
          .ops = {{"matmul",
                   "dot",
                   0,
                   {"weight"},
                   {{3, 2}, {2, 1}},
                   Source::User,
                   Source::User,
                   "ab,bc->ac",
                   {12, 8, 4},
                   {{0}, {1}, {}},
                   rows,
                   0.25,
                   0.125,
                   0.75,
                   {{ReshardKind::ReduceScatter, Phase::Forward, 2, 32, 0.0625}},
                   {"x", "weight"},
                   16,
                   100,
                   120,
                   true,
                   {{{{6, 1}, {1, 1}}, 0.5, -8}}},
                  {"caf\xe9",
                   "relu",
                   std::nullopt,
                   {},
                   {{6, 1}},
                   Source::Search,
                   Source::Search,
                   "ab->ab",
                   {12, 4},
                   {{0, 1}, {}},
                   rows,
                   0.5,
                   0,
                   0,
                   {},
                   {"matmul", ""}}},
          .inputs = {{"x", {12, 8}, {3, 2}, {12, 8}, {{{0}, {1}}}, 32}},
          .parameters = {{"weight",
                          {8, 4},
                          {2, 1},
                          {2, 4, 4},
                          {{{1}, {}, {}}},
                          32,
                          {{ReshardKind::AllGather, Phase::Update, 3, 32, 0.5}},
                          true,
                          {{{1}, {0}, {}}},
                          {6, 1},
                          32,
                          24}},
          .outputs = {{"y", {12, 4}, {6, 1}, {12, 4}, rows, 16}},
          .collectives = {{ReshardKind::ReduceScatter, 2, 32, 1, 0.0625, "matmul"}},
          .blockCount = 1,
          .stepSeconds = 0.875,
          .communicationSeconds = 0.0625,
          .updateSeconds = 0.03125,
          .peakBytes = {32, 48, 24, 16, 8},
          .dataParallel = RecipeCost{2, 1, {1, 2, 3, 4, 5}}};
}

// What version_2.strategy holds.
Plan pipelinedPlan() {
  Plan plan = samplePlan();
  plan.pipeline = {2, 2, 3};
  plan.chunks = {{1, 2, 0.5}, {3, 4, 0.25}, {5, 6, 0.125}, {7, 8, 0}};
  plan.ops[0].chunk = 0;
  plan.inputs[0].stages = {0};
  plan.parameters[0].stages = {0, 1};
  plan.outputs[0].stages = {1};
  plan.collectives.push_back({ReshardKind::Send, 2, 16, 9, 0.25, "matmul"});
  plan.bubbleSeconds = 0.125;
  plan.stagePeakBytes = {128, 96};
  plan.modelFlops = 2304;
  plan.tokens = 60;
  plan.cluster.devices = 12;
  plan.cluster.multiprocessors = 132;
  plan.cluster.attentionFlopsPerSecond = 1.5e12;
  plan.cluster.peakF32FlopsPerSecond = 2e12;
  plan.cluster.peakHalfFlopsPerSecond = 4e12;
  plan.cluster.links[0].allReduceBytesPerSecond = 5e10;
  return plan;
}

Plan zeroBubblePlan() {
  Plan plan = pipelinedPlan();
  plan.pipeline.schedule = ScheduleKind::ZeroBubble;
  plan.chunks[1].weightSeconds = 1.5;
  return plan;
}

void expectSame(const Plan& have, const Plan& want) {
  const auto fields = [](const Plan& plan) {
    return std::tie(plan.mesh, plan.cluster, plan.dims, plan.dtype, plan.ops, plan.inputs,
                    plan.parameters, plan.outputs, plan.collectives, plan.blockCount,
                    plan.stepSeconds, plan.communicationSeconds, plan.peakBytes, plan.training,
                    plan.updateSeconds, plan.dataParallel, plan.tensorParallel, plan.pipeline,
                    plan.chunks, plan.generation, plan.bubbleSeconds, plan.stagePeakBytes,
                    plan.modelFlops, plan.tokens);
  };
  EXPECT_TRUE(fields(have) == fields(want));
}

// Puts a right checksum on altered bytes.
std::string resealed(std::string bytes) {
  const size_t end = bytes.size() - 5;
  const uLong crc = crc32(0, reinterpret_cast<const Bytef*>(bytes.data()), end);
  for (int at = 0; at < 4; ++at) bytes[end + 1 + at] = static_cast<char>(crc >> (8 * at));
  return bytes;
}

auto decoding(const std::string& bytes) {
  return [bytes] { decodeStrategyCheckpoint(bytes, "my.strategy"); };
}

TEST(Checkpoint, KeepsAllOfAPlanAndSavesTheSameBytesAgain) {
  const TemporaryFolder folder;
  Plan inference = pipelinedPlan(), generating = samplePlan();
  inference.training = generating.training = std::nullopt;
  inference.cluster.fp8FlopsPerSecond = 5e12;
  generating.generation = {768, 512, std::nullopt, 4096};
  for (const Plan& plan :
       {samplePlan(), pipelinedPlan(), zeroBubblePlan(), inference, generating}) {
    saveStrategyCheckpoint(plan, folder.path() / "a");
    const Plan loaded = loadCheckpoint(folder.path() / "a");
    expectSame(loaded, plan);
    EXPECT_EQ(encodeStrategyCheckpoint(loaded), readFile(folder.path() / "a"));
  }
}

TEST(Checkpoint, ReadsAFileOfVersion1) {
  expectSame(loadCheckpoint(PARTITA_SOURCE_DIR "/tests/strategy/formats/version_1.strategy"),
             samplePlan());
}

TEST(Checkpoint, ReadsAFileOfVersion2) {
  expectSame(loadCheckpoint(PARTITA_SOURCE_DIR "/tests/strategy/formats/version_2.strategy"),
             pipelinedPlan());
}

TEST(Checkpoint, RaisesItsVersionOnlyForWhatAnOlderReaderWouldMisread) {
  const auto versionOf = [](const Plan& plan) {
    const std::string bytes = encodeStrategyCheckpoint(plan);
    return bytes[bytes.find("partita.strategy") + 17];
  };
  EXPECT_EQ(versionOf(samplePlan()), 1);
  EXPECT_EQ(versionOf(pipelinedPlan()), 2);
  EXPECT_EQ(versionOf({.generation = v1::GenerationJob()}), 2);
  EXPECT_EQ(versionOf(zeroBubblePlan()), 3);
  EXPECT_EQ(versionOf({.ops = {{.axes = {{0}, {}, {0}}}}}), 3);
}

TEST(Checkpoint, RefusesAScheduleThatThePlanCannotHave) {
  Plan inference = zeroBubblePlan();
  inference.training.reset();
  EXPECT_THAT(decoding(encodeStrategyCheckpoint(inference)),
              isRefusedWith("my.strategy", "zero-bubble", "needs training"));
  std::string unknown = encodeStrategyCheckpoint(zeroBubblePlan());
  unknown.replace(unknown.find("zero-bubble"), 4, "hero");
  EXPECT_THAT(decoding(resealed(unknown)), isRefusedWith("hero-bubble", "1f1b or zero-bubble"));
}

TEST(Checkpoint, RecordsWhoChoseAStrategyAndNotHowTheSearchWent) {
  Plan plan = samplePlan();
  plan.ops[0].source = Source::Checkpoint;
  plan.search = {0.5, 2};
  plan.notes = {"A note."};
  EXPECT_EQ(encodeStrategyCheckpoint(plan), encodeStrategyCheckpoint(samplePlan()));
}

TEST(Checkpoint, RefusesEveryTruncationAndEveryChangedByte) {
  const std::string whole = encodeStrategyCheckpoint(samplePlan());
  for (size_t at = 0; at < whole.size(); ++at) {
    EXPECT_THAT(decoding(whole.substr(0, at)), isRefusedWith("my.strategy", "cut off"));
    for (const char flip : {'\x01', '\x80'}) {
      std::string altered = whole;
      altered[at] ^= flip;
      EXPECT_THAT(decoding(altered), isRefusedWith("my.strategy"));
    }
  }
  EXPECT_THAT(decoding(whole + "\n"), isRefusedWith("my.strategy", "altered"));
}

TEST(Checkpoint, RefusesForeignNewerAndMissingFiles) {
  EXPECT_THAT(decoding("{\"ops\": []}"), isRefusedWith("my.strategy", "not a Partita strategy"));
  std::string newer = encodeStrategyCheckpoint(samplePlan());
  newer[newer.find("partita.strategy") + 17] = 7;
  EXPECT_THAT(decoding(resealed(newer)), isRefusedWith("my.strategy", "version 7", "newer"));
}

TEST(Checkpoint, RefusesAnImpossiblePlanWithARightChecksum) {
  const auto changed = [](const auto& change) {
    Plan plan = samplePlan();
    change(plan);
    return decoding(encodeStrategyCheckpoint(plan));
  };
  EXPECT_THAT(changed([](Plan& plan) { plan.mesh = {{6, 2}}; }),
              isRefusedWith("my.strategy", "no prime"));
  EXPECT_THAT(changed([](Plan& plan) { plan.mesh.sizes.assign(64, 2); }),
              isRefusedWith("too many"));
  EXPECT_THAT(changed([](Plan& plan) { plan.ops[0].axes[2] = {1}; }),
              isRefusedWith("matmul", "axis"));
  EXPECT_THAT(changed([](Plan& plan) { plan.ops[0].held.dims[1] = {2}; }),
              isRefusedWith("matmul", "axis"));
  EXPECT_THAT(changed([](Plan& plan) { plan.ops[0].tuples[0][0] = 0; }),
              isRefusedWith("matmul", "of 0"));
  EXPECT_THAT(changed([](Plan& plan) { plan.ops[1].name = "matmul"; }), isRefusedWith("two ops"));
  EXPECT_THAT(changed([](Plan& plan) { plan.cluster.links.pop_back(); }),
              isRefusedWith("last link"));
  EXPECT_THAT(changed([](Plan& plan) { plan.dtype = DType::I32; }), isRefusedWith("i32"));
  EXPECT_THAT(changed([](Plan& plan) { plan.training->zero = 4; }), isRefusedWith("--zero is 4"));
  EXPECT_THAT(changed([](Plan& plan) { plan.training->microbatches = 0; }),
              isRefusedWith("0 microbatches"));
  EXPECT_THAT(changed([](Plan& plan) { plan.parameters[0].optimizerLayout.dims.pop_back(); }),
              isRefusedWith("optimizer layout of weight"));
}

TEST(Checkpoint, RefusesAnImpossiblePipelineOrJob) {
  const std::pair<void (*)(Plan&), const char*> faults[] = {
      {[](Plan& plan) { plan.pipeline = {-2, -2}; }, "-2 stages"},
      {[](Plan& plan) { plan.pipeline.stages = 1 << 20; }, "1048576 stages"},
      {[](Plan& plan) { plan.pipeline.stages = 1; }, "2 virtual stages"},
      {[](Plan& plan) { plan.chunks.pop_back(); }, "3 of 4 chunks"},
      {[](Plan& plan) { plan.chunks[1].sendSeconds = -1; }, "chunk 1 takes -1"},
      {[](Plan& plan) { plan.stagePeakBytes.pop_back(); }, "1 of 2 stages"},
      {[](Plan& plan) { plan.ops[0].chunk = 4; }, "matmul is in chunk 4 of 4"},
      {[](Plan& plan) { plan.parameters[0].stages = {0, 2}; }, "weight is on the stages [0, 2]"},
      {[](Plan& plan) { plan.parameters[0].stages = {1, 1}; }, "weight is on the stages [1, 1]"},
      {[](Plan& plan) { plan.generation = v1::GenerationJob{0}; }, "--max-batch-tokens is 0"},
      {[](Plan& plan) { plan.generation = v1::GenerationJob(); }, "both trains and generates"}};
  for (const auto& [change, message] : faults) {
    Plan plan = pipelinedPlan();
    change(plan);
    EXPECT_THAT(decoding(encodeStrategyCheckpoint(plan)), isRefusedWith("my.strategy", message));
  }
}

}  // namespace
}  // namespace partita

// Whole CUDA training steps: their order of work, and their numbers on the CPU twin.

#include "gmock/gmock.h"
#include "llvm/Support/JSON.h"

#include "base/support/error.h"
#include "compiler/import/hugging_face/import_hugging_face.h"
#include "compiler/import/onnx/import_onnx.h"
#include "passes/autodiff/train.h"
#include "passes/normalize/normalize.h"
#include "passes/plan/plan_graph.h"
#include "passes/plan/simulation/finished_step.h"
#include "tests/backend/compiled.h"

namespace partita::testing {
namespace {

struct TrainingCase {
  std::string name;
  passes::PlanRequest request;
  double tolerance = 1e-4;
  std::string model = "llama";
};

TrainingJob causalLm(int zero, int64_t microbatches = 1, Recompute recompute = Recompute::None) {
  return {
      .loss = Loss::CausalLm, .microbatches = microbatches, .zero = zero, .recompute = recompute};
}

passes::PlanRequest dataParallel(int64_t devices, const TrainingJob& job, DType type = DType::F32) {
  passes::PlanRequest request{
      .devices = devices, .options = {.mode = Mode::DataParallel}, .training = job};
  request.dtype = type;
  return request;
}

passes::PlanRequest interleaved(const TrainingJob& job) {
  passes::PlanRequest request = dataParallel(4, job);
  request.options.pipeline = request.options.virtualStages = 2;
  request.options.microbatches = job.microbatches;
  return request;
}

// Between the products the sequence is split, so their gathers and reduce-scatters run in parts.
passes::PlanRequest splitSequenceInParts(const TrainingJob& job) {
  const Shape rows = {1, 2, 1};
  return {.devices = 2,
          .options = {.shards = {{"model.layers.*layernorm", {rows, {1}}},
                                 {"model.layers.*.self_attn/add", {rows, rows}},
                                 {"model.layers.*.mlp/add", {rows, rows}}},
                      .tensorParallel = 2,
                      .overlapChunks = 3},
          .training = job};
}

std::unique_ptr<Compiled> compileCase(const passes::PlanRequest& request, bool overlap = true,
                                      const std::string& model = "llama") {
  Graph graph;
  if (std::filesystem::exists(casePath(model) / "hf")) {
    importHuggingFace(casePath(model) / "hf", {{.dims = {{"batch", 8}, {"seq", 16}}}},
                      graph.module);
  } else {
    importOnnx(casePath(model) / "model.onnx", {{.dims = {{"batch", 4}}}, {}, request.training},
               graph.module);
  }
  passes::attachLoss(graph.module, *request.training);
  passes::runPasses(graph.module, passes::normalizePasses({.dtype = request.dtype}));
  const Plan plan = passes::planGraph(graph.module, request);
  backend::Options options{.target = backend::Target::Cuda, .overlap = overlap};
  passes::choosePartsFor(graph.module, request.cluster, request.options, options);
  options.training = passes::buildTrainingStep(graph.module, *plan.training);
  return std::make_unique<Compiled>(graph.module, options);
}

class CudaTraining : public ::testing::TestWithParam<TrainingCase> {};

TEST_P(CudaTraining, FollowsPyTorch) {
  const llvm::json::Value facts =
      llvm::cantFail(llvm::json::parse(readFile(casePath(GetParam().model) / "case.json")));
  const llvm::json::Object& run =
      *facts.getAsObject()->getObject("train")->getObject("runs")->getObject("adamw");
  std::vector<std::string> words = {"train",
                                    "--steps",
                                    "4",
                                    "--log",
                                    "log.jsonl",
                                    "--data",
                                    casePath(GetParam().model) / "train.safetensors"};
  for (const llvm::json::Value& flag : *run.getArray("flags"))
    words.push_back(flag.getAsString()->str());
  const std::unique_ptr<Compiled> compiled =
      compileCase(GetParam().request, true, GetParam().model);
  compiled->callProgram(words, "PARTITA_TWIN_ORDER=reverse");

  std::istringstream log(readFile(compiled->folder() / "log.jsonl"));
  int steps = 0;
  for (std::string line; std::getline(log, line); ++steps) {
    const llvm::json::Value entry = llvm::cantFail(llvm::json::parse(line));
    for (const char* key : {"loss", "grad_norm"}) {
      const double expected = *(*run.getArray(key))[steps].getAsNumber();
      EXPECT_NEAR(*entry.getAsObject()->getNumber(key), expected, GetParam().tolerance * expected)
          << line;
    }
  }
  EXPECT_EQ(steps, 4);
}

INSTANTIATE_TEST_SUITE_P(
    Models, CudaTraining,
    ::testing::Values(
        TrainingCase{"zero1_bf16", dataParallel(2, causalLm(1), DType::BF16), 0.05},
        TrainingCase{"convolutions_bf16",
                     dataParallel(2, {.loss = Loss::Mse, .microbatches = 2}, DType::BF16), 0.05,
                     "convolutions"},
        TrainingCase{"zero3_recomputed", dataParallel(3, causalLm(3, 2, Recompute::Full))},
        TrainingCase{"tied_across_stages", interleaved(causalLm(3, 4)), 1e-4, "gpt2"},
        TrainingCase{"sequence_in_parts", splitSequenceInParts(causalLm(0, 4))},
        TrainingCase{"tensor_parallel",
                     {.devices = 4,
                      .options = {.tensorParallel = 2, .overlapChunks = 3},
                      .training = causalLm(0, 2)}}),
    [](const auto& info) { return info.param.name; });

// One letter a statement of interest: a Product, a bucket of Sums or Gathers sent, or a Wait.
std::string outline(const backend::Summary& step) {
  std::string letters;
  for (const backend::Launch& launch : step.stages[0].launches) {
    if (launch.work.kind == backend::Work::Kind::Product) letters += 'P';
    if (launch.isWait) letters += 'W';
    if (launch.stream == backend::Stream::Main) continue;
    const bool gathers =
        !launch.collectives.empty() && launch.collectives.back().kind == ReshardKind::AllGather;
    letters += gathers ? 'G' : 'S';
  }
  return letters;
}

TEST(Overlap, GradientsAreSummedInBucketsWhileTheBackwardPassGoesOn) {
  const passes::PlanRequest request = dataParallel(2, causalLm(0));
  const auto compiled = compileCase(request);
  const std::string letters = outline(compiled->summary());
  EXPECT_THAT(letters, ::testing::ContainsRegex("SP+WSP+WSP+W"));
  EXPECT_LT(std::ranges::count(letters, 'S'), compiled->summary().collectives / 2);
  EXPECT_THAT(outline(compileCase(request, false)->summary()), ::testing::MatchesRegex("P+"));
}

TEST(Overlap, WeightsAreGatheredWhileEarlierOnesAreUsed) {
  EXPECT_THAT(outline(compileCase(dataParallel(2, causalLm(3)))->summary()),
              ::testing::ContainsRegex("WGP+WGP+W"));
}

}  // namespace
}  // namespace partita::testing

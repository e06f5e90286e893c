// What whole models turn into.

#include "gmock/gmock.h"

#include "base/support/error.h"
#include "compiler/import/hugging_face/import_hugging_face.h"
#include "compiler/import/onnx/import_onnx.h"
#include "passes/normalize/normalize.h"
#include "passes/plan/plan_graph.h"
#include "tests/backend/compiled.h"

namespace partita::testing {
namespace {

backend::Options onCuda() { return {.target = backend::Target::Cuda}; }

void plan(Graph& graph, DType type, const passes::PlanRequest& request = {}) {
  passes::runPasses(graph.module, passes::normalizePasses({.dtype = type}));
  passes::planGraph(graph.module, request);
}

// transformers' defaults are BERT-base's sizes.
std::unique_ptr<Compiled> compileBertBase(int layers, int64_t batch, int64_t seq) {
  const TemporaryFolder folder;
  writeFileAtomically(folder.path() / "config.json",
                      concat(R"({"model_type": "bert", "max_position_embeddings": 8192,)",
                             R"( "num_hidden_layers": )", layers, "}"));
  Graph graph;
  importHuggingFace(folder.path(), {{.dims = {{"batch", batch}, {"seq", seq}}}}, graph.module);
  plan(graph, DType::BF16);
  return std::make_unique<Compiled>(
      graph.module, backend::Options{.target = backend::Target::Cuda, .randomWeights = 1});
}

// Four products, attention, two norms and GELU.
TEST(BertBase, TakesEightLaunchesALayer) {
  const int64_t twelve = compileBertBase(12, 64, 128)->summary().launches;
  EXPECT_LE(twelve - compileBertBase(11, 64, 128)->summary().launches, 8);
  EXPECT_LE(twelve, 8 * 13);
}

TEST(BertBase, NeverStoresItsScores) {
  constexpr int64_t kSeq = 8192;
  const int64_t scoresOfOneHead = kSeq * kSeq * byteWidth(DType::BF16);
  EXPECT_LT(compileBertBase(12, 1, kSeq)->summary().activationBytes, scoresOfOneHead);
}

TEST(BertBase, HasNoMoreSourceWithMoreLayers) {
  const auto few = compileBertBase(6, 8, 128);
  const auto many = compileBertBase(60, 8, 128);
  EXPECT_EQ(many->summary().kernels, few->summary().kernels);
  EXPECT_EQ(std::ranges::count(many->source(), ';'), std::ranges::count(few->source(), ';'));
}

TEST(Exports, TakeAsFewLaunchesAsTheFolder) {
  const ImportRequest options{{.dims = {{"batch", 4}, {"seq", 16}}}};
  for (const char* name : {"bert", "gpt2", "llama"}) {
    Graph folder;
    importHuggingFace(casePath(name) / "hf", options, folder.module);
    plan(folder, DType::BF16);
    for (const char* file : {"model.onnx", "model_legacy.onnx"}) {
      Graph exported;
      importOnnx(casePath(name) / file, options, exported.module);
      plan(exported, DType::BF16);
      // An export may work out its rotary tables, once a step; a folder's are constants.
      const int tables = countOps(exported.module, "sin") + countOps(exported.module, "cos");
      EXPECT_LE(tables, 2);
      EXPECT_LE(Compiled(exported.module, onCuda()).summary().launches - tables,
                Compiled(folder.module, onCuda()).summary().launches)
          << name << "/" << file;
    }
  }
}

// The middle batch has no padding. The interpreter always applies the mask.
TEST(Masks, AreDroppedOnlyFromBatchesThatTheyLeaveAlone) {
  ir::NamedTensors inputs = readNamedTensors(casePath("bert") / "inputs.safetensors");
  ir::Tensor& mask = inputs.at("attention_mask");
  const int64_t rows = mask.shape[0], seq = mask.shape[1];
  ASSERT_GE(rows, 3);
  for (int64_t at = 0; at < mask.size(); ++at) {
    mask.setInteger(at, at / seq == 1 || at % seq < seq - 3 ? 1 : 0);
  }
  Graph whole, graph;
  importHuggingFace(casePath("bert") / "hf", {{.dims = {{"batch", rows}, {"seq", seq}}}},
                    whole.module);
  importHuggingFace(casePath("bert") / "hf", {{.dims = {{"batch", 1}, {"seq", seq}}}},
                    graph.module);
  plan(graph, DType::F32, {.devices = 2, .options = {.contextParallel = 2}});
  Compiled compiled(graph.module, onCuda());
  EXPECT_THAT(compiled.source(), ::testing::HasSubstr("step.masksNothing() ? nullptr"));
  EXPECT_TRUE(areClose(compiled.run(inputs), ir::interpret(whole.module, inputs)));
}

TEST(Masks, StayIfOnesHideSomething) {
  Graph graph;
  ir::Builder& b = graph.builder;
  const mlir::Value x = b.input("x", {2, 8, 16}, DType::F32);
  const mlir::Value hides = b.cast(b.input("hides", {2, 1, 8}, DType::I64), DType::F32);
  const mlir::Value bias = b.elementwise(ir::Function::Mul, {hides, b.scalar(-1e4)});
  const mlir::Value scores = b.elementwise(ir::Function::Add, {b.dot("bik,bjk->bij", x, x), bias});
  b.output("y", b.dot("bij,bjk->bik", b.softmax(scores, {2}), x), DType::F32);
  plan(graph, DType::F32);
  const std::string source = Compiled(graph.module, onCuda()).source();
  EXPECT_THAT(source, ::testing::HasSubstr(".bias = "));
  EXPECT_THAT(source, ::testing::Not(::testing::HasSubstr("masksNothing")));
}

struct TwinCase {
  std::string name;
  DType type = DType::F32;
  passes::PlanRequest request;
};

class CudaSource : public ::testing::TestWithParam<TwinCase> {};

TEST_P(CudaSource, GivesPyTorchsOutputs) {
  const auto& [name, type, request] = GetParam();
  const ir::NamedTensors inputs = readNamedTensors(casePath(name) / "inputs.safetensors");
  const Shape& shape = inputs.at("input_ids").shape;
  Graph graph;
  importHuggingFace(casePath(name) / "hf", {{.dims = {{"batch", shape[0]}, {"seq", shape[1]}}}},
                    graph.module);
  plan(graph, type, request);
  Compiled compiled(graph.module, onCuda());
  for (const char* environment :
       {"", "PARTITA_TWIN_ORDER=reverse PARTITA_TWIN_REFUSE_ATTENTION=1"}) {
    EXPECT_TRUE(
        matchesCase(compiled.run(inputs, environment), name, type == DType::F32 ? 2e-4 : 0.06));
  }
}

INSTANTIATE_TEST_SUITE_P(
    Cases, CudaSource,
    ::testing::Values(
        TwinCase{"bert", DType::BF16, {}},
        TwinCase{"gpt2", DType::F32, {.devices = 2, .options = {.tensorParallel = 2}}},
        TwinCase{"llama", DType::F32, {.devices = 3, .options = {.randomStrategy = 1}}},
        TwinCase{"llama", DType::F16, {.devices = 4, .options = {.contextParallel = 2}}},
        TwinCase{
            "roberta_classifier", DType::F32, {.devices = 4, .options = {.randomStrategy = 2}}}),
    [](const auto& info) { return concat(info.param.name, "_", nameOf(info.param.type)); });

}  // namespace
}  // namespace partita::testing

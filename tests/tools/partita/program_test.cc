// Models go in, and the programs that come out give the frameworks' outputs.

#include "tests/support/graphs.h"
#include "tests/tools/partita/command.h"

namespace partita::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

class Program : public CommandTest {
 protected:
  static Words runOn(const std::string& name) {
    return {"--inputs", inCases(name + "/inputs.safetensors"), "--outputs", "got.safetensors"};
  }
  ir::NamedTensors got() const { return readNamedTensors(at("got.safetensors")); }
};

struct Trial {
  std::string title, name, model;
  Words options;
  double tolerance = 2e-4;
};

Words drawn(const char* devices, const char* seed) {
  return {"--devices", devices, "--random-strategy", seed};
}

std::vector<Trial> trials() {
  const Words text = textDims(), two = {"--dim", "batch=2"};
  return {{"SixMatmulOnOne", "six_matmul", "model.onnx", {}},
          {"SixMatmulDataParallel",
           "six_matmul_edited",
           "model.onnx",
           {"--devices", "3", "--mode", "data-parallel"}},
          {"AwkwardOpsDrawn", "awkward_ops", "model.onnx", drawn("6", "1")},
          {"AwkwardOpsUnfused", "awkward_ops", "model.onnx",
           drawn("3", "2") + Words{"--disable", "fusion"}},
          {"ConvolutionsInBf16", "convolutions", "model.onnx",
           Words{"--dim=batch=4", "--devices=2", "--tensor-parallel=2", "--dtype=bf16"}, 0.06},
          {"EinsumMlpDrawn", "keras_einsum_mlp", "model.onnx", two + drawn("4", "3")},
          {"MixedLayersInSmallerBatches",
           "keras_mixed_layers",
           "model.onnx",
           {"--dim", "batch=1", "--devices", "2"}},
          {"BertSearched", "bert", "model.onnx", text + Words{"--devices", "2"}},
          {"BertInBf16", "bert", "hf", text + drawn("2", "4") + Words{"--dtype", "bf16"}, 0.06},
          {"Gpt2Drawn", "gpt2", "model_legacy.onnx", text + drawn("3", "5")},
          {"Gpt2ContextParallel", "gpt2", "hf",
           text + Words{"--devices", "4", "--context-parallel", "2"}},
          {"LlamaTensorParallel", "llama", "hf",
           text + Words{"--devices", "4", "--tensor-parallel", "4"}},
          {"LlamaWithPlainAttention", "llama", "model.onnx",
           text + Words{"--devices", "2", "--disable", "fused-attention"}},
          {"RobertaDrawn", "roberta_classifier", "model_opset23.onnx", text + drawn("4", "6")}};
}

class Case : public Program, public ::testing::WithParamInterface<Trial> {};

TEST_P(Case, MatchesItsFramework) {
  const Trial& trial = GetParam();
  succeed(
      Words{"compile", inCases(trial.name + "/" + trial.model), "-o", "out", "--target", "cpu"} +
      trial.options);
  succeed(Words{"run", "out"} + runOn(trial.name));
  EXPECT_TRUE(matchesCase(got(), trial.name, trial.tolerance));
}

INSTANTIATE_TEST_SUITE_P(OnCpu, Case, ::testing::ValuesIn(trials()),
                         [](const auto& each) { return each.param.title; });

TEST_F(Program, StandsAloneUnderAnyName) {
  const std::string model = "mes modèles/n° 1.onnx", odd = "à b;#$(c)'\"/out";
  write(model, readFile(sixMatmul()));
  succeed({"compile", model, "-o", odd, "--devices", "2", "--save-strategy", "saved"});
  EXPECT_EQ(readFile(at("saved")), readFile(at(odd) / "plan.strategy"));
  remove(at(model));
  rename(at(odd), at("moved here"));

  const Outcome alone =
      Process(at(""), Words{at("moved here/program"), "run"} + runOn("six_matmul")).wait();
  ASSERT_EQ(alone.status, 0) << alone.err;
  EXPECT_TRUE(matchesCase(got(), "six_matmul"));
  EXPECT_THAT(succeed({"run", "--benchmark=2", "moved here"}).out, HasSubstr("median_ms"));
  expectRefusal(Words{"run", "moved here"} + runOn("bert"), {"inputs.safetensors", "missing"});
}

TEST_F(Program, ResidentMemoryLeavesOutTheCompilersOwn) {
  succeed(Words{"compile", inCases("six_matmul/model.onnx"), "--target", "cpu", "-o", "out"});
  const auto residentIn = [](const Outcome& outcome) {
    return std::stod(outcome.out.substr(outcome.out.rfind(':') + 1));
  };
  const Outcome alone = Process(at(""), Words{at("out/program"), "run", "--benchmark=1"}).wait();
  ASSERT_THAT(alone.out, ::testing::ContainsRegex("resident_bytes\": [0-9]+}"));
  EXPECT_LT(residentIn(succeed({"run", "out", "--benchmark=1"})), 1.5 * residentIn(alone));
}

TEST_F(Program, CudaBuildsWithoutAGpu) {
  if (!hasCudaTarget()) GTEST_SKIP() << "Partita was built without CUDA";
  const Words model = Words{inCases("bert/hf"), "--target", "cuda"} + textDims();
  const Outcome outcome = succeed(
      Words{"compile", "-o", "out", "--dtype", "bf16", "--devices", "2", "--tensor-parallel", "2"} +
      model);
  EXPECT_THAT(outcome.err, ContainsRegex("cluster h100 .* cuda for sm_90"));
  EXPECT_THAT(readFile(at("out/step.cu")), HasSubstr("__global__"));
  const std::string library = readFile(at("out/libpartita_model.so"));
  for (const char* symbol : {".nv_fatbin", "ncclCommInitRank", "cublasLtMatmul"}) {
    EXPECT_NE(library.find(symbol), std::string::npos) << symbol;
  }
  expectRefusal(Words{"compile", "-o", "out", "--cuda-arch", "999"} + model, {"sm_999", "90"});
  expectRefusal(Words{"verify"} + model, {"no GPU", "--target cpu"});
}

}  // namespace
}  // namespace partita::testing

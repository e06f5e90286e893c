// `partita plan`, and the choice of hardware.

#include <regex>

#include "nlohmann/json.hpp"

#include "base/support/error.h"
#include "strategy/plan/plan.h"
#include "tests/tools/partita/command.h"
#include "tools/partita/fold_layers.h"

namespace partita::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using Json = nlohmann::json;

class PlanCommand : public CommandTest {
 protected:
  Json plan(const Words& words) const {
    return Json::parse(succeed(Words{"plan", "--json"} + words).out);
  }
};

Words llama() { return Words{inCases("llama/hf")} + textDims(); }

Json each(const Json& items, const char* key) {
  Json values;
  for (const Json& item : items) values[item["name"].get<std::string>()] = item[key];
  return values;
}

TEST_F(PlanCommand, JsonHasThePromisedKeys) {
  const Json json = plan({inSource("examples/mlp.mlir"), "--devices", "2"});
  EXPECT_EQ(json["devices"], 2);
  EXPECT_EQ(each(json["ops"], "strategy")["down"], Json::parse("[[1,2],[2,1]]"));
  EXPECT_EQ(each(json["ops"], "source")["down"], "user");
  EXPECT_EQ(each(json["parameters"], "shape"), Json::parse(R"({"w1":[16,64],"w2":[64,16]})"));
  EXPECT_EQ(each(json["parameters"], "slices"), Json::parse(R"({"w1":[1,2],"w2":[2,1]})"));
  ASSERT_EQ(json["collectives"].size(), 1);
  const Json& sum = json["collectives"][0];
  EXPECT_TRUE(sum["kind"] == "all-reduce" || sum["kind"] == "reduce-scatter") << sum;
  EXPECT_EQ(Json({sum["group_size"], sum["bytes"], sum["count"]}), Json({2, 8 * 16 * 4, 1}));
  EXPECT_GE(json["peak_bytes"], 16 * 64 * 4);
  EXPECT_GT(json["search"]["lower_bound_seconds"], 0);
  EXPECT_LE(json["search"]["lower_bound_seconds"], json["step_seconds"]);
  EXPECT_EQ(plan(llama())["pipeline"], Json::parse(R"({"stages": 1, "virtual_stages": 1,
      "microbatches": 1, "chunks": [{"stage": 0, "layers": [0, 1]}]})"));
}

TEST_F(PlanCommand, TheAnswerComesFirstAndTheOpsOnRequest) {
  const std::string text =
      succeed(Words{"plan", "--devices", "4", "--tensor-parallel", "2", "--pipeline", "1",
                    "--microbatches", "1", "--memory-limit", "8GiB"} +
              llama())
          .out;
  EXPECT_THAT(text, ContainsRegex("^Inference fits on 4 h100 devices, in f32, batch=8, seq=16\n"
                                  "  layout  data 2 x tensor 2\n"
                                  "  step    [0-9.]+ us[^\n]*\n"
                                  "  rate    [0-9,]+ tokens a second[^\n]*\n"
                                  "  memory  [0-9.]+ [MG]iB of 8.00 GiB"));
  EXPECT_THAT(text, AllOf(Not(HasSubstr("up_proj")), HasSubstr("--ops")));
}

TEST_F(PlanCommand, TheLayoutIsTheOneThatFlagsPinned) {
  struct Case {
    const char* model;
    int batch, data, tensor, context, pipeline;
  };
  // The export joins a row's positions to its batch, and a batch of 1 has no dimension.
  for (const auto& [model, batch, data, tensor, context, pipeline] :
       {Case{"llama/hf", 8, 2, 2, 2, 2}, Case{"llama/hf", 1, 1, 1, 4, 1},
        Case{"gpt2/model.onnx", 6, 3, 2, 2, 1}, Case{"bert/hf", 8, 4, 1, 1, 1}}) {
    const Json json =
        plan({inCases(model), "--dim", concat("batch=", batch), "--dim", "seq=16",
              concat("--devices=", data * tensor * context * pipeline),
              concat("--tensor-parallel=", tensor), concat("--context-parallel=", context),
              concat("--pipeline=", pipeline), concat("--microbatches=", pipeline)});
    EXPECT_EQ(json["layout"], Json({{"data", data},
                                    {"tensor", tensor},
                                    {"context", context},
                                    {"pipeline", pipeline},
                                    {"expert", 1}}))
        << model;
  }
}

TEST_F(PlanCommand, AModelWithoutWeightsHasALayoutToo) {
  write("relu.mlir", R"(module { func.func @step() {
    %x = partita.input "x" {shape = array<i64: 8, 6>, file_type = "f32"} : tensor<8x6xf32>
    %y = partita.elementwise relu "ab->ab" (%x) {partita.name = "relu"}
        : (tensor<8x6xf32>) -> tensor<8x6xf32>
    partita.output "y" = %y {shape = array<i64: 8, 6>, file_type = "f32"} : tensor<8x6xf32>
    return
  }})");
  EXPECT_EQ(plan({"relu.mlir", "--devices=6", "--pipeline=1", "--shard=relu=((2,3),)"})["layout"],
            Json({{"data", 2}, {"tensor", 1}, {"context", 3}, {"pipeline", 1}, {"expert", 1}}));
}

TEST_F(PlanCommand, AStepHasOneTimeWhereverItIsPrinted) {
  const Words job =
      llama() + Words{"--cluster",      "cpu", "--devices", "2",      "--pipeline", "2",
                      "--microbatches", "4",   "--train",   "--loss", "causal-lm"};
  const double seconds = plan(job + Words{"--save-strategy", "saved"})["step_seconds"];
  for (const Words& call :
       {Words{"plan"} + job, Words{"compile", "-o", "out", "--no-build"} + job,
        Words{"strategy", "show", "out/plan.strategy"}, Words{"strategy", "explain", "saved"}}) {
    EXPECT_THAT(succeed(call).out, ContainsRegex("(step|take) +" + formatSeconds(seconds)));
  }
}

TEST_F(PlanCommand, WhatTheTablePrintsCanBePinned) {
  const Words four = llama() + Words{"--devices", "4"};
  for (const auto& [layout, view] :
       std::vector<std::pair<Words, Words>>{{{"--random-strategy", "1"}, {"--all-layers"}},
                                            {{"--tensor-parallel", "2"}, {"--ops"}}}) {
    const std::string table = succeed(Words{"plan"} + four + layout + view).out;
    const std::regex pin(R"(\S+=\(\(.*)");
    Words pins;
    for (std::sregex_iterator match(table.begin(), table.end(), pin), end; match != end; ++match) {
      pins = pins + Words{"--shard", match->str()};
    }
    const Json pinned = each(plan(four + pins)["ops"], "strategy");
    const Json original = each(plan(four + layout)["ops"], "strategy");
    if (view[0] == "--all-layers") EXPECT_EQ(pinned, original);
    EXPECT_EQ(pinned["model.layers.1.mlp.up_proj"], original["model.layers.1.mlp.up_proj"]);
  }
}

TEST_F(PlanCommand, TheTableFoldsLayersAndLabelsPredictions) {
  const Words call =
      Words{"plan", "--ops"} + llama() + Words{"--devices", "2", "--tensor-parallel", "2"};
  EXPECT_THAT(
      succeed(call).out,
      AllOf(ContainsRegex(R"(0-1 .* model\.layers\.\*\.mlp\.up_proj=\(\(1,1,1\),\(2,1\)\))"),
            HasSubstr("model.layers.*.mlp.up_proj.weight"), HasSubstr("Predicted"),
            HasSubstr("--dtype bf16 would")));
  EXPECT_THAT(succeed(call + Words{"--dtype", "bf16"}).out, Not(HasSubstr("would")));
  EXPECT_THAT(succeed(call + Words{"--cluster", "cpu"}).out, Not(HasSubstr("bf16")));
}

TEST(FoldLayers, AGlobIsShownOnlyIfItMatchesJustItsRow) {
  std::vector<std::string> rows;
  for (const cli::FoldedRow& row : cli::foldLayers({{"embed", std::nullopt, "x"},
                                                    {"h.0.a", 0, "x"},
                                                    {"h.0.b", 0, "x"},
                                                    {"node_0", 0, "x"},
                                                    {"h.1.a", 1, "x"},
                                                    {"h.1.b", 1, "other"},
                                                    {"node_19", 1, "x"},
                                                    {"h.2.a", 2, "x"},
                                                    {"h.2.b", 2, "x"},
                                                    {"node_31", 2, "x"},
                                                    {"head", std::nullopt, "x"}})) {
    rows.push_back(row.name + " " + row.layers);
  }
  EXPECT_THAT(rows,
              ElementsAre("embed ", "h.*.a 0-2", "h.0.b 0,2", "node_0 0-2", "h.1.b 1", "head "));
}

TEST(FoldLayers, EachStackHasRowsOfItsOwn) {
  std::vector<cli::LayerItem> items;
  for (int64_t layer = 0; layer < 5; ++layer) {
    const std::string stem = layer < 2 ? concat("encoder.", layer) : concat("decoder.", layer - 2);
    items.push_back({stem + ".fc2.weight", layer, "x"});
    items.push_back({concat("node_", 10 * layer), layer, "x"});
    if (layer >= 2) items.push_back({stem + ".cross", layer, "x"});
  }
  std::vector<std::string> rows;
  for (const cli::FoldedRow& row : cli::foldLayers(items))
    rows.push_back(row.name + " " + row.layers);
  EXPECT_THAT(rows, ElementsAre("encoder.*.fc2.weight 0-1", "node_0 0-1",
                                "decoder.*.fc2.weight 2-4", "node_20 2-4", "decoder.*.cross 2-4"));
}

TEST_F(PlanCommand, ALoadedStrategySuppliesWhatIsLeftOut) {
  plan(llama() +
       Words{"--devices", "4", "--cluster", "a100", "--dtype", "bf16", "--save-strategy", "saved"});
  const Words load = {inCases("llama/hf"), "--load-strategy", "saved"};
  const auto facts = [](const Json& json) {
    return Json({json["devices"], json["cluster"], json["dtype"], json["dims"]["batch"],
                 json["dims"]["seq"]});
  };
  EXPECT_EQ(facts(plan(load + Words{"--save-strategy", "again"})),
            Json({4, "a100", "bf16", 8, 16}));
  EXPECT_EQ(readFile(at("again")), readFile(at("saved")));
  EXPECT_EQ(facts(plan(load + Words{"--target", "cpu", "--dtype", "f32", "--dim", "seq=32"})),
            Json({4, "cpu", "f32", 8, 32}));
}

TEST_F(PlanCommand, ALoadedStrategySaysHowItsModelWasImported) {
  const auto labelsOf = [](const Json& json) { return json["outputs"][0]["shape"].back(); };
  plan(Words{inCases("gpt2/hf"), "--num-labels", "7", "--save-strategy", "fresh"} + textDims());
  EXPECT_EQ(labelsOf(plan({inCases("gpt2/hf"), "--load-strategy", "fresh"})), 7);
  EXPECT_THAT(succeed({"plan", inCases("gpt2/hf"), "--load-strategy", "fresh"}).err,
              HasSubstr("supplies --num-labels 7"));
  // An ONNX file takes no such option.
  write("mine", R"({"devices": 1, "num_labels": 7,
                    "ops": [{"name": "matmul1", "strategy": [[1, 1], [1, 1]]}]})");
  EXPECT_TRUE(plan({sixMatmul(), "--load-strategy", "mine"})["num_labels"].is_null());

  // Another job has the model's own head.
  const Words language = Words{inCases("gpt2/hf")} + textDims();
  plan(language + Words{"--num-labels", "7", "--train", "--loss", "cross-entropy",
                        "--save-strategy", "tuning"});
  const Words loading = language + Words{"--load-strategy", "tuning"};
  EXPECT_EQ(plan(loading)["num_labels"], 7);
  EXPECT_EQ(labelsOf(plan(loading + Words{"--no-train"})), labelsOf(plan(language)));
  EXPECT_TRUE(plan(loading + Words{"--loss", "causal-lm"})["num_labels"].is_null());

  // A head that has been trained is replaced only on request.
  const Words tuned = Words{inCases("roberta_classifier/hf")} + textDims();
  plan(tuned + Words{"--num-labels", "7", "--save-strategy", "again"});
  EXPECT_EQ(labelsOf(plan(tuned + Words{"--load-strategy", "again"})), labelsOf(plan(tuned)));
}

TEST_F(PlanCommand, APlanForPackedRowsAlsoServesGeneration) {
  plan(Words{inCases("gpt2/hf"), "--devices", "2", "--tensor-parallel", "2", "--packed", "--train",
             "--loss", "causal-lm", "--save-strategy", "packed"} +
       textDims());
  const Words loading = {"plan", inCases("gpt2/hf"), "--load-strategy", "packed"};
  EXPECT_THAT(succeed(loading).err, HasSubstr("supplies --packed"));
  EXPECT_THAT(succeed(loading + Words{"--generate"}).out, HasSubstr("tensor 2"));
}

TEST_F(PlanCommand, ARefusedPlanKeepsTheStrategyFileAndTheModel) {
  write("saved", "kept");
  write("m.onnx", readFile(sixMatmul()));
  expectRefusal({"plan", "m.onnx", "--save-strategy", "saved", "--memory-limit", "1KB"},
                {"memory"});
  expectRefusal({"plan", "m.onnx", "--save-strategy", "./m.onnx"}, {"--save-strategy", "model"});
  expectRefusal({"plan", "m.onnx", "--save-strategy", "absent/saved"}, {"absent/saved"});
}

TEST_F(PlanCommand, SaysWhichClusterItTook) {
  EXPECT_EQ(succeed({"plan", sixMatmul()}).err, "note: cluster h100 (the default)\n");
  EXPECT_THAT(succeed({"plan", sixMatmul(), "--target", "cpu"}).err, HasSubstr("cluster cpu"));
  EXPECT_THAT(succeed({"plan", sixMatmul(), "--cuda-arch", "sm_86"}).err, HasSubstr("rtx3090"));
}

TEST_F(PlanCommand, OnlyCompilingLooksAtTheMachine) {
  const Words compile = {"compile", sixMatmul(), "-o", "out", "--no-build"};
  const Words visible = {"CUDA_VISIBLE_DEVICES=0"};
  fakeTool("nvidia-smi", "echo 'NVIDIA-SMI has failed'; exit 9");
  EXPECT_THAT(succeed(compile, visible).err,
              HasSubstr("cpu (this machine has no GPU), target cpu"));
  fakeTool("nvidia-smi", "echo 'NVIDIA A100-SXM4-80GB, 8.0, 81920'");
  EXPECT_THAT(succeed({"plan", sixMatmul()}, visible).err, HasSubstr("h100"));
  EXPECT_THAT(succeed({"doctor"}, visible).out, ContainsRegex("GPU +found +1 x NVIDIA A100"));
  EXPECT_THAT(succeed({"doctor"}).out,
              AllOf(ContainsRegex("GPU +MISSING +CUDA programs"), ContainsRegex("oneDNN +found")));
  if (!hasCudaTarget()) {
    EXPECT_THAT(succeed(compile, visible).err, HasSubstr("built without CUDA"));
    expectRefusal(compile + Words{"--target", "cuda"}, {"cuda", "--target cpu"});
    return;
  }
  EXPECT_THAT(succeed(compile, visible).err, ContainsRegex("cluster a100 .* cuda for sm_80"));
  fakeTool("nvidia-smi", "echo 'NVIDIA L4, 8.9, 23034'");
  succeed(compile, visible);
  EXPECT_EQ(readFile(at("out/settings.cmake")),
            "set(PARTITA_TARGET cuda)\nset(PARTITA_CUDA_ARCH 89)\n");
  EXPECT_THAT(succeed(compile + Words{"--cluster", "h100", "--target", "cpu"}).err,
              HasSubstr("cluster h100, target cpu"));
}

}  // namespace
}  // namespace partita::testing

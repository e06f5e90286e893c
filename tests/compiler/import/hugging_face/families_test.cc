#include <set>

#include "compiler/import/hugging_face/import_hugging_face.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "passes/normalize/normalize.h"
#include "passes/plan/plan_graph.h"
#include "tests/compiler/import/hugging_face/model_folder.h"

namespace partita::testing {
namespace {

using Json = nlohmann::json;

const auto kOwnName = [](const auto& info) { return info.param; };

class HuggingFaceCase : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    importHuggingFace(folder() / "hf", {{.dims = {{"batch", 8}, {"seq", 16}}}}, graph_.module);
  }
  static std::filesystem::path folder() { return casePath(GetParam()); }

  Graph graph_;
};

TEST_P(HuggingFaceCase, MatchesPyTorch) {
  const ir::NamedTensors inputs = readNamedTensors(folder() / "inputs.safetensors");
  EXPECT_TRUE(matchesCase(ir::interpret(graph_.module, inputs), GetParam()));
}

TEST_P(HuggingFaceCase, ParametersAreTheOnesThatTransformersSaves) {
  std::vector<std::string> saved;
  for (const StoredTensor& tensor : listSafetensors(folder() / "hf/model.safetensors")) {
    saved.push_back(tensor.name);
  }
  std::ranges::sort(saved);
  EXPECT_EQ(parameterNames(graph_), saved);
}

TEST_P(HuggingFaceCase, NoTwoOpsShareAName) {
  std::set<std::string> names;
  for (mlir::Operation& op : ir::bodyOf(graph_.module)) {
    if (llvm::isa<ir::FactorOp>(op)) {
      EXPECT_TRUE(names.insert(ir::nameOf(&op)).second) << ir::nameOf(&op);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, HuggingFaceCase,
                         ::testing::Values("bert", "gpt2", "llama", "roberta_classifier"),
                         kOwnName);

Json variants() { return Json::parse(readFile(fixturePath("variants.json"))); }

TEST(HuggingFaceFamilies, EveryVariantMatchesTransformers) {
  const Json all = variants();
  ASSERT_FALSE(all.empty());
  for (const auto& [name, variant] : all.items()) {
    SCOPED_TRACE(name);
    ModelFolder model(variant.at("checkpoint"), variant.at("fields"));
    model.options.ignoreUnusedWeights = dropsLayers(variant);
    EXPECT_TRUE(matchesVariant(model.run(), name));
  }
}

// The first row has no padding, so it and its beginnings need no mask and no other rows.
TEST(HuggingFaceFamilies, DimensionsOfSizeOneAreOrdinary) {
  for (const std::string checkpoint : {"gpt2", "qwen3", "llama_biased", "deepseek_v3", "gpt_oss"}) {
    const ir::Tensor whole =
        readNamedTensors(fixturePath("expected.safetensors")).at(checkpoint + "_plain/logits");
    for (const int64_t seq : {1, 6}) {
      ModelFolder model(checkpoint);
      model.options.dims = {{"batch", 1}, {"seq", seq}};
      const ir::Tensor ids = fixtureInputs().at("input_ids").slice({{0, 1}, {0, seq}});
      EXPECT_TRUE(areClose(ir::interpret(model.import()->module, {{"input_ids", ids}}),
                           {{"logits", whole.slice({{0, 1}, {0, seq}, {0, 11}})}}, 2e-5))
          << checkpoint << " at " << seq;
    }
  }
}

TEST(HuggingFaceFamilies, MaskAndTokenTypesMayBeLeftOut) {
  const ModelFolder model("bert");
  const auto graph = model.import();
  const ir::Tensor ids = fixtureInputs().at("input_ids");
  const ir::NamedTensors spelledOut = {
      {"input_ids", ids},
      {"attention_mask", ir::Tensor::ofIntegers(DType::I64, ids.shape, Shape(ids.size(), 1))},
      {"token_type_ids", ir::Tensor::zeros(DType::I64, ids.shape)}};
  EXPECT_TRUE(areClose(ir::interpret(graph->module, {{"input_ids", ids}}),
                       ir::interpret(graph->module, spelledOut), 0));
}

TEST(HuggingFaceFamilies, MaskedLanguageModelAlsoGivesTheBareOutputs) {
  EXPECT_TRUE(matchesVariant(ModelFolder("bert").run(), "bert_bare"));
  EXPECT_TRUE(matchesVariant(ModelFolder("roberta").run(), "roberta_bare"));
}

TEST(HuggingFaceFamilies, WithoutAPaddingTokenTheMaskFindsTheLastToken) {
  const ModelFolder model("llama", {{"architectures", {"LlamaForSequenceClassification"}}});
  EXPECT_TRUE(matchesVariant(model.run(), "llama_sequence"));
}

// The kind of the op, and its operands' shapes.
std::string signatureOf(const Graph& graph, const std::string& name) {
  for (mlir::Operation& op : ir::bodyOf(graph.module)) {
    if (ir::nameOf(&op) != name) continue;
    std::string signature = ir::kindOf(&op);
    for (mlir::Value operand : op.getOperands()) signature += " " + toString(ir::shapeOf(operand));
    return signature;
  }
  return "absent";
}

TEST(HuggingFaceFamilies, OpsAreNamedAfterModulesAndHavePyTorchsShapes) {
  const auto qwen = ModelFolder("qwen3").import();
  EXPECT_EQ(signatureOf(*qwen, "model.layers.1.mlp.up_proj"), "dot [3, 6, 8] [6, 8]");
  EXPECT_EQ(signatureOf(*qwen, "model.layers.0.self_attn.o_proj"), "dot [3, 6, 16] [8, 16]");
  EXPECT_EQ(signatureOf(*qwen, "model.layers.0.self_attn.k_norm"), "rms_norm [3, 6, 2, 4] [4]");
  EXPECT_EQ(signatureOf(*qwen, "model.layers.0.self_attn"),
            "attention [3, 6, 2, 2, 4] [3, 6, 2, 4] [3, 6, 2, 4] [3, 6]");
  const auto olmoe = ModelFolder("olmoe").import();
  EXPECT_EQ(signatureOf(*olmoe, "model.layers.1.mlp.gate"), "dot [3, 6, 8] [4, 8]");
  EXPECT_EQ(signatureOf(*olmoe, "model.layers.1.mlp.experts.gate_up"),
            "grouped_dot [3, 6, 8] [4, 2, 6, 8] [3, 6, 2]");
  EXPECT_EQ(signatureOf(*olmoe, "model.layers.1.mlp.experts.down"),
            "grouped_dot [4, 3, 6, 6] [4, 8, 6] [3, 6, 2]");
  const auto gpt2 = ModelFolder("gpt2").import();
  EXPECT_EQ(signatureOf(*gpt2, "transformer.h.1.attn.c_attn"), "dot [3, 6, 8] [8, 24]");
  EXPECT_EQ(signatureOf(*gpt2, "transformer.wte"), "gather [11, 8] [3, 6]");
  EXPECT_EQ(signatureOf(*gpt2, "lm_head"), "dot [3, 6, 8] [11, 8]");
}

std::vector<std::string> storedNames(const ModelFolder& model) {
  std::vector<std::string> names;
  for (const StoredTensor& tensor : listSafetensors(model.weightsPath())) {
    if (!tensor.name.starts_with("score") && !tensor.name.starts_with("classifier")) {
      names.push_back(tensor.name);
    }
  }
  std::ranges::sort(names);
  return names;
}

// An export has the parameters' names. Gemma's includes the vision tower, which is not trained.
TEST(HuggingFaceFamilies, TrainedParametersKeepTheirStoredNames) {
  for (const std::string checkpoint : {"phi3_grouped", "gpt_neox", "gpt_neox_tied", "gemma3"}) {
    ModelFolder model(checkpoint);
    model.options.training = TrainingJob();
    EXPECT_EQ(parameterNames(*model.import()), storedNames(model)) << checkpoint;
  }
}

TEST(HuggingFaceFamilies, NamesOfNewerReleasesAreReadAndKept) {
  for (const auto& [checkpoint, from, to] :
       {std::tuple("gemma3", "language_model.model.", "model.language_model."),
        {"gpt_neox", "embed_out.", "lm_head."}}) {
    ModelFolder model(checkpoint);
    model.renameTensors(from, to);
    EXPECT_TRUE(matchesVariant(model.run(), std::string(checkpoint) + "_plain"));
    model.options.training = TrainingJob();
    EXPECT_EQ(parameterNames(*model.import()), storedNames(model)) << checkpoint;
  }
}

TEST(HuggingFaceFamilies, LayersThatDifferInWindowAndRotationAreOneBlockEach) {
  const ModelFolder model("gemma3_text", {{"num_hidden_layers", 7}, {"sliding_window_pattern", 3}});
  std::filesystem::remove(model.weightsPath());
  const auto graph = model.import();
  passes::runPasses(graph->module, passes::normalizePasses({}));
  std::vector<std::pair<int64_t, int64_t>> windows;
  for (ir::AttentionOp op : ir::bodyOf(graph->module).getOps<ir::AttentionOp>()) {
    windows.emplace_back(ir::blockOf(op).value_or(-1), op.getWindow());
  }
  EXPECT_EQ(windows, (decltype(windows){{0, 3}, {1, 3}, {2, 0}, {3, 3}, {4, 3}, {5, 0}, {6, 3}}));
}

TEST(HuggingFaceFamilies, TensorParallelismSplitsHeadsThatArePackedOrNormalisedTogether) {
  for (const auto& [checkpoint, projection] :
       {std::pair("phi3_grouped", "qkv_proj"), {"olmo2", "q_proj"}}) {
    const auto graph = ModelFolder(checkpoint).import();
    passes::runPasses(graph->module, passes::normalizePasses({}));
    passes::planGraph(graph->module, {.devices = 2, .options = {.tensorParallel = 2}});
    const std::string attention = "model.layers.1.self_attn";
    int split = 0;
    for (mlir::Operation& op : ir::bodyOf(graph->module)) {
      if (ir::nameOf(&op) != attention && ir::nameOf(&op) != attention + "." + projection) continue;
      split += !Layout{*ir::strategyOf(&op)}.usedAxes().empty();
    }
    EXPECT_EQ(split, 2) << checkpoint;
  }
}

std::set<std::string> freshParameters(const ModelFolder& model) {
  const auto graph = model.import();
  std::set<std::string> names;
  for (auto [name, op] : parametersOf(*graph)) {
    EXPECT_NE(op.getFresh(), op.getFile().has_value()) << name;
    if (op.getFresh()) names.insert(name);
  }
  return names;
}

TEST(HuggingFaceFamilies, NumLabelsDrawsTheHeadAndReadsTheRest) {
  const std::map<std::string, std::set<std::string>> heads = {
      {"bert", {"classifier.weight", "classifier.bias"}},
      {"roberta",
       {"classifier.dense.weight", "classifier.dense.bias", "classifier.out_proj.weight",
        "classifier.out_proj.bias"}},
      {"gpt2", {"score.weight"}},
      {"llama_biased", {"score.weight"}}};
  for (const auto& [checkpoint, head] : heads) {
    ModelFolder model(checkpoint);
    model.options.numLabels = 5;
    EXPECT_EQ(freshParameters(model), head);
    const auto graph = model.import();
    auto output = *ir::bodyOf(graph->module).getOps<ir::OutputOp>().begin();
    EXPECT_EQ(output.getLabel(), "logits");
    EXPECT_EQ(output.getShape().vec(), (Shape{3, 5}));
  }
}

TEST(HuggingFaceFamilies, FreshHeadComputesWhatAStoredOneDoes) {
  for (const std::string checkpoint : {"bert", "roberta"}) {
    ModelFolder model(checkpoint, {{"architectures", {"SomeoneElsesHead"}}});
    model.options.numLabels = 3;
    ir::NamedTensors given = readNamedTensors(model.weightsPath());
    given.merge(fixtureInputs());
    model.removeTensors("classifier");
    EXPECT_TRUE(
        matchesVariant(ir::interpret(model.import()->module, given), checkpoint + "_sequence"));
  }
}

TEST(HuggingFaceFamilies, NumLabelsKeepsATokenClassifierOne) {
  ModelFolder model("roberta", {{"architectures", {"RobertaForTokenClassification"}}});
  model.options.numLabels = 5;
  EXPECT_EQ(signatureOf(*model.import(), "classifier"), "dot [3, 6, 8] [5, 8]");
}

TEST(HuggingFaceFamilies, FreshHeadBringsAPoolerIfNoneIsStored) {
  ModelFolder model("bert");
  model.options.numLabels = 2;
  model.removeTensors("pooler");
  EXPECT_TRUE(freshParameters(model).contains("bert.pooler.dense.weight"));
}

TEST(HuggingFaceFamilies, ConfigAloneSetsTransformersInitializers) {
  const ModelFolder model("gpt2", {{"initializer_range", 0.5}});
  std::filesystem::remove(model.weightsPath());
  const auto graph = model.import();
  auto parameters = parametersOf(*graph);
  for (auto [name, op] : parameters) EXPECT_FALSE(op.getFile() || op.getFresh()) << name;
  EXPECT_EQ(parameters.at("transformer.ln_f.weight").getInitializer(), Initializer::Ones);
  EXPECT_EQ(parameters.at("transformer.ln_f.bias").getInitializer(), Initializer::Zeros);
  EXPECT_EQ(parameters.at("transformer.h.0.mlp.c_fc.bias").getInitializer(), Initializer::Zeros);
  const auto deviation = [&](const std::string& name) {
    EXPECT_EQ(parameters.at(name).getInitializer(), Initializer::Normal);
    return parameters.at(name).getDeviation().convertToDouble();
  };
  EXPECT_EQ(deviation("transformer.wte.weight"), 0.5);
  EXPECT_EQ(deviation("transformer.h.0.mlp.c_fc.weight"), 0.5);
  EXPECT_EQ(deviation("transformer.h.0.mlp.c_proj.weight"), 0.25);
}

// The counts are transformers' own for its default configs, with the language model for decoders.
TEST(HuggingFaceFamilies, FieldsLeftOutHaveTransformersDefaults) {
  const std::map<std::string, int64_t> counts = {
      {"gpt2", 124'439'808},          {"bert", 109'482'240},
      {"roberta", 124'644'864},       {"llama", 6'738'415'616},
      {"mistral", 7'241'732'096},     {"qwen2", 12'049'846'272},
      {"qwen3", 12'049'461'248},      {"gemma3_text", 2'628'658'432},
      {"phi3", 3'821'079'552},        {"olmo2", 6'888'624'128},
      {"granite", 6'738'415'616},     {"gpt_neox", 20'554'567'680},
      {"smollm3", 3'075'098'624},     {"gemma2", 2'614'341'888},
      {"mixtral", 46'702'792'704},    {"qwen2_moe", 14'315'784'192},
      {"qwen3_moe", 15'350'731'776},  {"olmoe", 13'361'612'800},
      {"granitemoe", 37'039'116'288}, {"deepseek_v3", 671'026'419'200},
      {"gpt_oss", 116'829'156'672}};
  for (const auto& [type, expected] : counts) {
    const ModelFolder model("gpt2");
    std::filesystem::remove(model.weightsPath());
    model.write("config.json", Json{{"model_type", type}}.dump());
    const auto graph = model.import();
    int64_t count = 0;
    for (auto [name, op] : parametersOf(*graph)) count += elementCount(op.getShape().vec());
    EXPECT_EQ(count, expected) << type;
  }
}

}  // namespace
}  // namespace partita::testing

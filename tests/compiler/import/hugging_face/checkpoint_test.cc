// The ways in which published checkpoints differ from freshly saved ones.

#include "gmock/gmock.h"

#include "base/tensors/convert.h"
#include "compiler/import/hugging_face/import_hugging_face.h"
#include "tests/compiler/import/hugging_face/model_folder.h"

namespace partita::testing {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using ::testing::HasSubstr;

HostTensor zeros(const std::string& name, DType type, const Shape& shape) {
  return {name, type, shape, std::vector<std::byte>(elementCount(shape) * byteWidth(type))};
}

void addTensor(const ModelFolder& model, const HostTensor& tensor) {
  model.editTensors([&](std::vector<HostTensor>& tensors) { tensors.push_back(tensor); });
}

void writeIndex(const ModelFolder& model, const Json& places) {
  model.write("model.safetensors.index.json", Json{{"weight_map", places}}.dump());
}

// Returns each tensor's file.
Json shard(const ModelFolder& model) {
  std::map<std::string, std::vector<HostTensor>> shards;
  Json places = Json::object();
  for (const HostTensor& tensor : readTensors(model.weightsPath())) {
    const std::string file = "part" + std::to_string(places.size() % 3) + ".safetensors";
    shards[file].push_back(tensor);
    places[tensor.name] = file;
  }
  for (const auto& [file, tensors] : shards) writeTensors(model.path() / file, tensors);
  fs::remove(model.weightsPath());
  writeIndex(model, places);
  return places;
}

TEST(HuggingFaceCheckpoint, KeysMayLackTheBasePrefixAndIncludeBuffers) {
  const ModelFolder model("gpt2");
  const std::vector<std::string> names = parameterNames(*model.import());
  model.renameTensors("transformer.", "");
  addTensor(model, zeros("h.0.attn.bias", DType::Bool, {1, 1, 6, 6}));
  addTensor(model, zeros("h.0.attn.masked_bias", DType::F32, {}));
  EXPECT_TRUE(matchesVariant(model.run(), "gpt2_plain"));
  EXPECT_EQ(parameterNames(*model.import()), names);
}

TEST(HuggingFaceCheckpoint, NormsMayBeGammaAndBeta) {
  const ModelFolder model("bert");
  const std::vector<std::string> names = parameterNames(*model.import());
  model.renameTensors("LayerNorm.weight", "LayerNorm.gamma");
  model.renameTensors("LayerNorm.bias", "LayerNorm.beta");
  addTensor(model, zeros("bert.embeddings.position_ids", DType::I64, {1, 8}));
  EXPECT_TRUE(matchesVariant(model.run(), "bert_plain"));
  EXPECT_EQ(parameterNames(*model.import()), names);
}

TEST(HuggingFaceCheckpoint, TwoSpellingsOfOneParameterAreRefused) {
  const ModelFolder model("bert");
  addTensor(model, zeros("embeddings.LayerNorm.gamma", DType::F32, {8}));
  model.expectRefusal({"embeddings.LayerNorm.gamma", "bert.embeddings.LayerNorm.weight"});
}

TEST(HuggingFaceCheckpoint, EncoderSavedWithoutItsPretrainingHeadIsBare) {
  const ModelFolder model("bert");
  model.removeTensors("cls.");
  const ir::NamedTensors outputs = model.run();
  EXPECT_TRUE(matchesVariant(outputs, "bert_bare"));
  EXPECT_FALSE(outputs.contains("logits"));
}

TEST(HuggingFaceCheckpoint, WithoutAPoolerThereIsNoPoolerOutput) {
  const ModelFolder model("roberta", {{"architectures", {"RobertaModel"}}});
  ir::NamedTensors expected = model.run();
  expected.erase("pooler_output");
  model.removeTensors("pooler");
  const ir::NamedTensors outputs = model.run();
  EXPECT_EQ(outputs.size(), 1);
  EXPECT_TRUE(areClose(outputs, expected, 0));
}

TEST(HuggingFaceCheckpoint, TiedWeightIsOneParameterUnderEitherName) {
  const ModelFolder model("qwen2");
  model.renameTensors("model.embed_tokens", "lm_head");
  EXPECT_TRUE(matchesVariant(model.run(), "qwen2_plain"));
  EXPECT_THAT(parameterNames(*model.import()),
              ::testing::AllOf(::testing::Contains("model.embed_tokens.weight"),
                               ::testing::Not(::testing::Contains("lm_head.weight"))));
}

TEST(HuggingFaceCheckpoint, HeadsBiasMayBeUnderEitherName) {
  const ModelFolder model("roberta");
  model.renameTensors("lm_head.bias", "lm_head.decoder.bias");
  EXPECT_TRUE(matchesVariant(model.run(), "roberta_plain"));
}

// The fixtures are f16.
TEST(HuggingFaceCheckpoint, WeightsMayBeOfAnyFloatType) {
  for (const DType type : {DType::BF16, DType::F32, DType::F64}) {
    const ModelFolder model("gpt2");
    model.editTensors([&](std::vector<HostTensor>& tensors) {
      for (HostTensor& tensor : tensors) {
        HostTensor converted = zeros(tensor.name, type, tensor.shape);
        std::ignore = convertElements(tensor.type, tensor.bytes.data(), type,
                                      converted.bytes.data(), elementCount(tensor.shape));
        tensor = converted;
      }
    });
    EXPECT_TRUE(matchesVariant(model.run(), "gpt2_plain", type == DType::BF16 ? 0.03 : 2e-5));
  }
}

TEST(HuggingFaceCheckpoint, ShardsAreReadThroughTheirIndex) {
  const ModelFolder model("qwen3");
  shard(model);
  EXPECT_TRUE(matchesVariant(model.run(), "qwen3_plain"));
  fs::remove(model.path() / "part1.safetensors");
  model.expectRefusal({"part1.safetensors"});
}

TEST(HuggingFaceCheckpoint, FilesMayBeLinksIntoACache) {
  const ModelFolder model("qwen3");
  const TemporaryFolder blobs;
  shard(model);
  for (const std::string name : {"config.json", "part0.safetensors", "part2.safetensors"}) {
    const fs::path blob = blobs.path() / std::to_string(std::hash<std::string>()(name));
    fs::rename(model.path() / name, blob);
    fs::create_symlink(fs::relative(blob, model.path()), model.path() / name);
  }
  EXPECT_TRUE(matchesVariant(model.run(), "qwen3_plain"));
}

TEST(HuggingFaceCheckpoint, IndexMayNotLeaveTheFolder) {
  const ModelFolder model("qwen3");
  Json places = shard(model);
  const fs::path inside = model.path() / "part0.safetensors";
  const fs::path roundabout = ".." / model.path().filename() / "part0.safetensors";
  for (const fs::path& file : {inside, roundabout, fs::path()}) {
    places["lm_head.weight"] = file.string();
    writeIndex(model, places);
    model.expectRefusal({"index.json", "lm_head.weight", "inside"});
  }
  writeIndex(model, Json::object());
  model.expectRefusal({"index.json", "weight_map"});
}

TEST(HuggingFaceCheckpoint, ConfigMayNameTheWeights) {
  const ModelFolder model("mistral", {{"transformers_weights", "other.safetensors"}});
  fs::rename(model.weightsPath(), model.path() / "other.safetensors");
  EXPECT_TRUE(matchesVariant(model.run(), "mistral_plain"));
  ModelFolder("mistral", {{"transformers_weights", "../x"}}).expectRefusal({"../x", "inside"});
}

TEST(HuggingFaceCheckpoint, DamagedWeightsAreRefusedAsSuch) {
  const ModelFolder model("gpt2");
  const std::string whole = readFile(model.weightsPath());
  model.write("model.safetensors", whole.substr(0, whole.size() - 1));
  model.expectRefusal({"model.safetensors", "cut off"});
  model.write("model.safetensors", "version https://git-lfs.github.com/spec/v1\nsize 1\n");
  model.expectRefusal({"model.safetensors", "LFS"});
  fs::remove(model.weightsPath());
  fs::create_symlink("gone", model.weightsPath());
  model.expectRefusal({"model.safetensors", "No such file"});
}

TEST(HuggingFaceCheckpoint, PickleIsPlannedFromItsConfigAndExplained) {
  const ModelFolder model("gpt2");
  fs::rename(model.weightsPath(), model.path() / "mine.safetensors");
  EXPECT_THAT(adviseOnMissingWeights(model.path()), HasSubstr("mine.safetensors"));
  model.write("pytorch_model.bin", "PK");
  EXPECT_THAT(adviseOnMissingWeights(model.path()), HasSubstr("save_pretrained"));
  const auto graph = model.import();
  EXPECT_FALSE(parametersOf(*graph).at("transformer.wte.weight").getFile());
}

TEST(HuggingFaceCheckpoint, AdapterIsNotLeftOutInSilence) {
  const ModelFolder model("llama");
  model.write("adapter_config.json", "{}");
  model.expectRefusal({"adapter_config.json", "merge"});
}

TEST(HuggingFaceCheckpoint, MissingTensorIsRefusedByName) {
  const std::pair<const char*, const char*> losses[] = {
      {"llama", "model.layers.1.mlp.up_proj.weight"},
      {"llama", "lm_head.weight"},
      {"bert", "cls.predictions.bias"},
      {"bert", "bert.pooler.dense.bias"}};
  for (const auto& [checkpoint, name] : losses) {
    const ModelFolder model(checkpoint);
    model.removeTensors(name);
    model.expectRefusal({"model.safetensors", name});
  }
  ModelFolder("qwen3", {{"architectures", {"Qwen3ForSequenceClassification"}}})
      .expectRefusal({"score.weight", "--num-labels"});
}

TEST(HuggingFaceCheckpoint, WrongShapeOrTypeIsRefusedByName) {
  ModelFolder("llama", {{"intermediate_size", 7}})
      .expectRefusal({"model.layers.0.mlp.gate_proj.weight", "[6, 8]", "[7, 8]"});
  const ModelFolder model("llama");
  model.removeTensors("lm_head");
  addTensor(model, zeros("lm_head.weight", DType::I8, {11, 8}));
  model.expectRefusal({"lm_head.weight", "i8"});
}

TEST(HuggingFaceCheckpoint, WeightsThatTheConfigDoesNotUseAreRefusedUnlessIgnored) {
  ModelFolder shallow("gpt2", {{"n_layer", 1}, {"n_head", 4}});
  shallow.expectRefusal({"transformer.h.1.attn.c_attn.bias", "9 more", "--ignore-unused-weights"});
  shallow.renameTensors("transformer.", "");
  shallow.expectRefusal({"holds h.1.attn.c_attn.bias"});
  shallow.options.ignoreUnusedWeights = true;
  EXPECT_TRUE(matchesVariant(shallow.run(), "gpt2_common_names"));

  ModelFolder("qwen3", {{"model_type", "llama"}}).expectRefusal({"layers.0.self_attn.k_norm"});
  const ModelFolder relative("bert");
  addTensor(relative, zeros("bert.encoder.rel_embeddings.weight", DType::F32, {4, 8}));
  relative.expectRefusal({"rel_embeddings"});

  ModelFolder biased("llama_biased", {{"mlp_bias", false}});
  biased.options.ignoreUnusedWeights = true;
  EXPECT_FALSE(parametersOf(*biased.import()).contains("model.layers.0.mlp.up_proj.bias"));
}

TEST(HuggingFaceCheckpoint, BuffersAndOtherHeadsAreNotUnusedWeights) {
  const ModelFolder model("llama");
  addTensor(model, zeros("model.layers.0.self_attn.rotary_emb.inv_freq", DType::F32, {4}));
  addTensor(model, zeros("value.summary.weight", DType::F32, {1, 8}));
  EXPECT_TRUE(matchesVariant(model.run(), "llama_plain"));
}

TEST(HuggingFaceCheckpoint, StoredBiasThatTheConfigDeniesIsRefused) {
  ModelFolder("llama_biased", {{"mlp_bias", false}}).expectRefusal({"gate_proj.bias"});
  ModelFolder("qwen2", {{"model_type", "llama"}}).expectRefusal({"q_proj.bias"});
}

}  // namespace
}  // namespace partita::testing

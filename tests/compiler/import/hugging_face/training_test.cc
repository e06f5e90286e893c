// What differs when a model is imported for training.

#include "gmock/gmock.h"

#include "compiler/import/hugging_face/import_hugging_face.h"
#include "compiler/import/hugging_face/written_attention.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "ir/ops/attention_factors.h"
#include "tests/compiler/import/hugging_face/model_folder.h"

namespace partita::testing {
namespace {

using Json = nlohmann::json;
using ::testing::Contains;
using ::testing::Not;

Json fixture(const std::string& name) { return Json::parse(readFile(fixturePath(name))); }

// Each one's rate and number of elements.
Json dropoutsOf(const ModelFolder& model) {
  const auto graph = model.import();
  Json found = Json::array();
  for (mlir::Operation& op : ir::bodyOf(graph->module)) {
    if (auto dropout = llvm::dyn_cast<ir::DropoutOp>(op)) {
      found.push_back({dropout.getRate().convertToDouble(), elementCount(ir::shapeOf(dropout))});
    } else if (llvm::isa<ir::AttentionOp>(op) && ir::traitsOf(&op).dropout > 0) {
      const ir::AttentionFactors factors = ir::factorsOf(&op);
      found.push_back({ir::traitsOf(&op).dropout,
                       ir::plainRule(&op).sizeOf(ir::joined(factors.rows(), factors.keys))});
    }
  }
  return found;
}

TEST(HuggingFaceTraining, DropoutIsWhereTransformersHasIt) {
  const Json variants = fixture("variants.json"), expected = fixture("dropouts.json");
  ASSERT_FALSE(expected.at("dropouts").empty());
  for (const auto& [name, lists] : expected.at("dropouts").items()) {
    for (size_t at = 0; at < lists.size(); ++at) {
      Json fields = variants.at(name).at("fields");
      fields.update(expected.at("fields").at(at));
      ModelFolder model(variants.at(name).at("checkpoint"), fields);
      EXPECT_EQ(dropoutsOf(model), Json::array()) << name;
      model.options.training = TrainingJob();
      EXPECT_EQ(dropoutsOf(model), lists.at(at)) << name;
    }
  }
}

// The interpreter drops nothing.
TEST(HuggingFaceTraining, AttentionWithDropoutIsStillTheSameAttention) {
  const Json variants = fixture("variants.json");
  for (const auto& [name, variant] : variants.items()) {
    ModelFolder model(variant.at("checkpoint"), variant.at("fields"));
    model.options.ignoreUnusedWeights = dropsLayers(variant);
    const ir::NamedTensors fused = model.run();
    model.options.training = {.dropout = 0.25};
    EXPECT_TRUE(matchesVariant(model.run(), name)) << name;
    EXPECT_TRUE(areClose(model.run(), fused, 2e-5)) << name << ", at padded positions";
    const auto written = model.import();
    hugging_face::writeOutAttention(written->module);
    EXPECT_TRUE(areClose(ir::interpret(written->module, fixtureInputs()), fused, 2e-5))
        << name << ", written out";
  }
}

TEST(HuggingFaceTraining, AttentionStaysFusedWithItsDropoutOrWithout) {
  ModelFolder model("gpt2", {{"attn_pdrop", 0.5}, {"resid_pdrop", 0.5}});
  model.options.training = TrainingJob();
  const auto graph = model.import();
  EXPECT_EQ(countOps(graph->module, "attention"), 2);
  EXPECT_EQ(countOps(graph->module, "softmax"), 0);
  model.options.training = {.dropout = 0};
  EXPECT_EQ(dropoutsOf(model), Json::array());
}

TEST(HuggingFaceTraining, PaddingRowsAreThoseOfTransformersEmbeddings) {
  using Rows = std::map<std::string, int64_t>;
  const auto paddingRows = [](const std::string& checkpoint, const Json& padding) {
    ModelFolder model(checkpoint, {{"pad_token_id", padding}});
    model.options.training = TrainingJob();
    const auto graph = model.import();
    Rows rows;
    for (ir::GatherOp op : ir::bodyOf(graph->module).getOps<ir::GatherOp>()) {
      if (op.getPadding()) rows[ir::nameOf(op)] = static_cast<int64_t>(*op.getPadding());
    }
    return rows;
  };
  EXPECT_EQ(paddingRows("gpt2", 1), Rows());
  EXPECT_EQ(paddingRows("llama", nullptr), Rows());
  EXPECT_EQ(paddingRows("llama", -1), (Rows{{"model.embed_tokens", 10}}));
  EXPECT_EQ(paddingRows("bert", 2), (Rows{{"bert.embeddings.word_embeddings", 2}}));
  EXPECT_EQ(paddingRows("roberta", 1), (Rows{{"roberta.embeddings.word_embeddings", 1},
                                             {"roberta.embeddings.position_embeddings", 1}}));
}

TEST(HuggingFaceTraining, TwoStoredCopiesAreTiedOnlyIfTheyAreEqual) {
  ModelFolder model("llama", {{"tie_word_embeddings", true}});
  model.options.training = TrainingJob();
  EXPECT_THAT(parameterNames(*model.import()), Contains("lm_head.weight"));
  model.editTensors([](std::vector<HostTensor>& tensors) {
    std::ranges::find(tensors, "lm_head.weight", &HostTensor::name)->bytes =
        std::ranges::find(tensors, "model.embed_tokens.weight", &HostTensor::name)->bytes;
  });
  EXPECT_THAT(parameterNames(*model.import()), Not(Contains("lm_head.weight")));
  // `run --weights` needs inference to have the same parameters.
  model.options.training.reset();
  EXPECT_THAT(parameterNames(*model.import()), Not(Contains("lm_head.weight")));
}

TEST(HuggingFaceTraining, RefusesWhatCannotBeLearned) {
  const auto expectRefusal = [](const std::string& checkpoint, const Json& fields, Loss loss,
                                const std::string& part) {
    ModelFolder model(checkpoint, fields);
    model.options.training = {.loss = loss};
    model.expectRefusal({part});
  };
  const Json bare = {{"architectures", {"LlamaModel"}}};
  expectRefusal("bert", Json::object(), Loss::CausalLm, "attends both ways");
  expectRefusal("llama", bare, Loss::CausalLm, "no language-model head");
  expectRefusal("llama", bare, Loss::CrossEntropy, "--num-labels");
  expectRefusal("gpt2", {{"resid_pdrop", 1}}, Loss::CausalLm, "resid_pdrop is 1");
  expectRefusal("llama", {{"pad_token_id", 11}}, Loss::CausalLm, "pad_token_id is 11");
}

TEST(HuggingFaceTraining, TheCopiedConfigDescribesAFreshHead) {
  const ModelFolder model("roberta", {{"problem_type", "regression"}, {"num_labels", 1}});
  model.write("merges.txt", "a b");
  const TemporaryFolder to;
  copyModelFiles(model.path(), std::nullopt, to.path() / "same");
  EXPECT_EQ(readFile(to.path() / "same/config.json"), readFile(model.path() / "config.json"));
  EXPECT_EQ(readFile(to.path() / "same/merges.txt"), "a b");
  EXPECT_FALSE(exists(to.path() / "same/model.safetensors"));

  copyModelFiles(model.path(), 2, to.path() / "fresh");
  const Json config = Json::parse(readFile(to.path() / "fresh/config.json"));
  EXPECT_EQ(config.at("architectures"), Json::array({"RobertaForSequenceClassification"}));
  EXPECT_EQ(config.at("id2label").dump(), R"({"0":"LABEL_0","1":"LABEL_1"})");
  EXPECT_FALSE(config.contains("problem_type") || config.contains("num_labels"));

  const ModelFolder topics("roberta", {{"problem_type", "multi_label_classification"}});
  copyModelFiles(topics.path(), 2, to.path() / "topics");
  EXPECT_THAT(readFile(to.path() / "topics/config.json"), ::testing::HasSubstr("multi_label"));
}

}  // namespace
}  // namespace partita::testing

// Weight checkpoints compare two configs by the fields that the importer says it used.

#include "base/checkpoints/config.h"
#include "compiler/import/hugging_face/families.h"
#include "compiler/import/hugging_face/import_hugging_face.h"
#include "tests/base/tensors/tensors.h"
#include "tests/compiler/import/hugging_face/model_folder.h"

namespace partita::testing {
namespace {

using Json = nlohmann::json;
using ::testing::Contains;
using ::testing::IsEmpty;

struct Imported {
  Imported(const std::string& type, const Json& fields) {
    Json all = {{"model_type", type}, {"num_hidden_layers", 2}, {"n_layer", 1}};
    if (type == "deepseek_v3") all["first_k_dense_replace"] = 1;
    if (type == "gemma3") all["text_config"] = {{"num_hidden_layers", 2}};
    all.update(fields, /*merge_objects=*/true);
    config = all.dump();
    const TemporaryFolder folder;
    writeFileAtomically(folder.path() / "config.json", config);
    const Graph graph;
    used = importHuggingFace(folder.path(), {{.dims = {{"batch", 1}, {"seq", 8}}}}, graph.module)
               .usedFields;
    for (auto [name, op] : parametersOf(graph)) {
      shapes[name] = op.getShape().vec();
      op.setDeviation(llvm::APFloat(1.0));
    }
    llvm::raw_string_ostream stream(text);
    graph.owner.get().print(stream, mlir::OpPrintingFlags().assumeVerified());
  }

  std::vector<std::string> differencesFrom(const Imported& other) const {
    ModelDifferences found = compareConfigs({other.config, other.used}, {config, used});
    llvm::append_range(found.inResults, found.inMeaning);
    return found.inResults;
  }

  std::string config, used, text;
  std::map<std::string, Shape> shapes;
};

std::vector<std::string> differences(const std::string& type, const std::string& saved,
                                     const std::string& own) {
  return Imported(type, Json::parse("{" + own + "}"))
      .differencesFrom({type, Json::parse("{" + saved + "}")});
}

// Whether the graphs differ is the judge.
TEST(UsedFields, ShowEveryNumberAndFlagThatChangesTheGraphButNoShape) {
  int noticed = 0;
  for (const hugging_face::Family& family : hugging_face::kFamilies) {
    if (family.textModelType) continue;
    const Imported usual(family.modelType, Json::object());
    const Json used = Json::parse(usual.used);
    for (const auto& [key, value] : used.items()) {
      if (!value.is_boolean() && !value.is_number()) continue;
      const Json other = value.is_boolean() ? Json(value == false) : Json(value.get<double>() / 2);
      std::optional<Imported> changed;
      try {
        changed.emplace(family.modelType, Json{{key, other}});
      } catch (const Error&) {
        continue;
      }
      if (changed->shapes != usual.shapes || changed->text == usual.text) continue;
      EXPECT_THAT(changed->differencesFrom(usual), Not(IsEmpty()))
          << family.modelType << " " << key;
      ++noticed;
    }
  }
  EXPECT_GT(noticed, 40);
}

TEST(UsedFields, DoNotDifferWhenTheDefaultsAreSpeltOut) {
  for (const hugging_face::Family& family : hugging_face::kFamilies) {
    if (family.textModelType) continue;
    const Imported usual(family.modelType, Json::object());
    Json fields = Json::parse(usual.used);
    fields.erase(kSlidingLayersField);
    fields.erase(kUnrotatedLayersField);
    if (fields.value("sliding_window", -1) == 0) fields["sliding_window"] = nullptr;
    EXPECT_THAT(Imported(family.modelType, fields).differencesFrom(usual), IsEmpty())
        << family.modelType;
  }
}

TEST(UsedFields, NameAFieldThatOnlyOneConfigHas) {
  const std::vector<std::array<const char*, 3>> cases = {
      {"gemma3_text", R"("sliding_window_pattern": 2)", "sliding layers"},
      {"gemma3_text", R"("rope_local_base_freq": 50)", "rope_theta"},
      {"gemma3_text", R"("rope_theta": 10000)", "rope_theta"},
      {"gemma3_text", R"("final_logit_softcapping": 30)", "final_logit_softcapping"},
      {"gemma3", R"("text_config": {"query_pre_attn_scalar": 8})", "query_pre_attn_scalar"},
      {"phi3", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {"phi3", R"("sliding_window": 4096)", "sliding_window"},
      {"olmo2", R"("rms_norm_eps": 1e-6)", "rms_norm_eps"},
      {"granite", R"("residual_multiplier": 0.2)", "residual_multiplier"},
      {"gpt_neox", R"("rotary_pct": 1)", "partial_rotary_factor"},
      {"gpt_neox", R"("use_parallel_residual": false)", "use_parallel_residual"},
      {"gemma2", R"("attn_logit_softcapping": null)", "attn_logit_softcapping"},
      {"mixtral", R"("num_experts_per_tok": 3)", "num_experts_per_tok"},
      {"olmoe", R"("clip_qkv": 8)", "clip_qkv"},
      {"qwen2_moe", R"("use_sliding_window": true)", "sliding_window"},
      {"deepseek_v3", R"("rope_interleave": false)", "rope_interleave"},
      {"gpt_oss", R"("rope_parameters": {"rope_type": "default"})", "rope_type"},
      {"gpt_oss", R"("layer_types": ["full_attention", "sliding_attention"])", "sliding layers"},
      {"smollm3", R"("no_rope_layers": [1, 0])", "no_rope_layers"}};
  for (const auto& [type, field, name] : cases) {
    EXPECT_THAT(differences(type, field, ""), Contains(mentions(name))) << field;
    EXPECT_THAT(differences(type, "", field), Contains(mentions(name))) << field;
  }
}

TEST(UsedFields, OfTransformers4And5DoNotDiffer) {
  EXPECT_THAT(differences("gemma3_text", R"("rope_scaling": {"rope_type": "linear", "factor": 8},
                                            "sliding_window_pattern": 2)",
                          R"("layer_types": ["sliding_attention", "full_attention"],
                             "rope_parameters": {"sliding_attention": {"rope_theta": 1e4},
                             "full_attention": {"rope_type": "linear", "factor": 8}})"),
              IsEmpty());
  EXPECT_THAT(differences("deepseek_v3", R"("scoring_func": "sigmoid", "moe_layer_freq": 1)", ""),
              IsEmpty());
  EXPECT_THAT(differences("qwen3_moe", R"("num_experts": 16)", R"("num_local_experts": 16)"),
              IsEmpty());
  EXPECT_THAT(differences("gpt_oss", "", R"("rope_scaling": {"rope_type": "yarn", "factor": 32.0,
                          "truncate": false, "original_max_position_embeddings": 4096})"),
              IsEmpty());
  EXPECT_THAT(differences("smollm3", "", R"("no_rope_layers": [1, 1], "head_dim": 128,
                          "rope_parameters": {"rope_type": "default", "rope_theta": 2e6})"),
              IsEmpty());
}

}  // namespace
}  // namespace partita::testing

#include <nlohmann/json.hpp>

#include "base/checkpoints/config.h"
#include "tests/base/tensors/tensors.h"

namespace partita {
namespace {

using Json = nlohmann::json;
using testing::ElementsAre;
using testing::IsEmpty;

std::vector<std::string> differences(const std::string& type, const std::string& saved,
                                     const std::string& own) {
  const auto config = [&](const std::string& fields) {
    Json json = Json::parse("{" + fields + "}");
    json["model_type"] = type;
    json["num_hidden_layers"] = 2;
    return json.dump();
  };
  return compareConfigs({config(saved)}, {config(own)}).inResults;
}

TEST(Configs, DifferInAFieldThatOnlyOneHas) {
  const std::vector<std::array<const char*, 3>> cases = {
      {"llama", R"("rope_scaling": {"type": "linear", "factor": 2})", "rope_type"},
      {"llama", R"("rope_parameters": {"rope_theta": 5e5})", "rope_theta"},
      {"llama", R"("rms_norm_eps": 1e-5)", "rms_norm_eps"},
      {"gpt2", R"("scale_attn_by_inverse_layer_idx": true)", "scale_attn_by_inverse_layer_idx"},
      {"gpt2", R"("layer_norm_epsilon": 0.1)", "layer_norm_epsilon"},
      {"bert", R"("is_decoder": true)", "is_decoder"},
      {"roberta", R"("pad_token_id": 0)", "pad_token_id"},
      {"mistral", R"("sliding_window": null)", "sliding_window"},
      {"qwen2", R"("use_sliding_window": true, "max_window_layers": 1)", "sliding_window"}};
  for (const auto& [type, field, name] : cases) {
    EXPECT_THAT(differences(type, field, ""), testing::Contains(mentions(name))) << field;
    EXPECT_THAT(differences(type, "", field), testing::Contains(mentions(name))) << field;
  }
  EXPECT_THAT(differences("llama", R"("rope_scaling": {"type": "yarn", "factor": 2})",
                          R"("rope_scaling": {"type": "yarn", "factor": 4})"),
              ElementsAre("rope's factor is 2 there and 4 here"));
}

TEST(Configs, DifferInAProblemTypeThatChangesTheLoss) {
  const auto between = [](const char* head, const char* saved, const char* own) {
    const auto fields = [&](const char* type) {
      return concat(R"("architectures": ["BertFor)", head, R"(Classification"], "problem_type": )",
                    type);
    };
    return differences("bert", fields(saved), fields(own));
  };
  const char *multi = R"("multi_label_classification")",
             *single = R"("single_label_classification")";
  const auto isNamed = ElementsAre(mentions("problem_type"));
  EXPECT_THAT(between("Sequence", multi, "null"), isNamed);
  EXPECT_THAT(between("Sequence", single, multi), isNamed);
  EXPECT_THAT(between("Sequence", single, R"("regression")"), isNamed);
  EXPECT_THAT(between("Sequence", "null", single), IsEmpty());
  EXPECT_THAT(between("Token", "null", multi), IsEmpty());
}

TEST(Configs, OfTransformers4And5DoNotDiffer) {
  EXPECT_THAT(
      differences("llama", R"("rope_theta": 5e5, "rope_scaling": {"type": "linear", "factor": 2})",
                  R"("rms_norm_eps": 1e-6, "rope_scaling": null, "rope_parameters":
                             {"rope_type": "linear", "factor": 2.0, "rope_theta": 500000})"),
      IsEmpty());
  const std::string window = R"("use_sliding_window": true, "max_window_layers": 1)";
  EXPECT_THAT(differences("qwen3", window,
                          window + R"(, "layer_types": ["full_attention", "sliding_attention"])"),
              IsEmpty());
  EXPECT_THAT(differences("qwen2", R"("sliding_window": 32768, "eos_token_id": 1)",
                          R"("sliding_window": null, "max_position_embeddings": 9)"),
              IsEmpty());
}

}  // namespace
}  // namespace partita

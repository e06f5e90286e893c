#include "base/checkpoints/config.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/support/error.h"
#include "base/support/json_depth.h"
#include "base/support/text.h"

namespace partita {
namespace {

using Json = nlohmann::json;

Json parsed(std::string_view text, std::string_view where) {
  checkJsonDepth(text, where);
  return Json::parse(text, nullptr, /*allow_exceptions=*/false);
}

Json fieldOf(const Json& object, const std::string& key, const Json& fallback = {}) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? fallback : *found;
}

std::set<std::string> keysOf(const Json& a, const Json& b) {
  std::set<std::string> keys;
  for (const Json* object : {&a, &b}) {
    for (const auto& field : object->items()) keys.insert(field.key());
  }
  return keys;
}

std::string describe(const std::string& key, const Json& saved, const Json& own) {
  constexpr size_t kLongest = 80;
  const auto shown = [](const Json& value) {
    return value.is_null() ? "not set" : printable(value.dump().substr(0, kLongest));
  };
  return concat(printable(key), " is ", shown(saved), " there and ", shown(own), " here");
}

// The fields of a config that the importers in compiler/import/hugging_face compute with and that
// no weight's shape shows, with transformers' defaults.
class Settings {
 public:
  explicit Settings(const Json& config) : config_(config) {
    const Json type = meaning["model_type"] = read("model_type");
    const bool isRoberta = type == "roberta" || type == "xlm-roberta";
    if (type == "gpt2") {
      meaning["n_head"] = read("n_head", 12);
      meaning["activation_function"] = read("activation_function", "gelu_new");
      keep("layer_norm_epsilon", 1e-5);
      keep("scale_attn_weights", true);
      keep("scale_attn_by_inverse_layer_idx", false);
    } else if (type == "bert" || isRoberta) {
      meaning["num_attention_heads"] = read("num_attention_heads", 12);
      meaning["hidden_act"] = read("hidden_act", "gelu");
      keep("layer_norm_eps", 1e-12);
      keep("is_decoder", false);
      // Positions count from it.
      if (isRoberta) keep("pad_token_id", 1);
    } else {
      // The shapes then settle the count and the width of the other heads.
      meaning["num_attention_heads"] = read("num_attention_heads", 32);
      meaning["hidden_act"] = read("hidden_act", "silu");
      keep("rms_norm_eps", 1e-6);
      keepRope();
      if (type != "llama") keepWindows(type == "mistral");
    }
  }

  Json meaning = Json::object(), results = Json::object();
  std::set<std::string> wasRead;

 private:
  Json read(const std::string& key, const Json& fallback = {}) {
    wasRead.insert(key);
    return fieldOf(config_, key, fallback);
  }
  void keep(const std::string& key, const Json& fallback) { results[key] = read(key, fallback); }

  // transformers 5 writes rope_parameters; 4 wrote rope_scaling beside rope_theta.
  void keepRope() {
    const Json newer = read("rope_parameters"), older = read("rope_scaling");
    const Json& rope = older.empty() ? newer : older;
    results["rope_theta"] = fieldOf(rope, "rope_theta", read("rope_theta", 10000));
    const Json type = fieldOf(rope, "rope_type", fieldOf(rope, "type", "default"));
    results["rope_type"] = type;
    if (type == "default") return;
    for (const std::string key :
         {"factor", "low_freq_factor", "high_freq_factor", "mscale", "mscale_all_dim",
          "attention_factor", "short_factor", "long_factor"}) {
      results["rope's " + key] = fieldOf(rope, key);
    }
    results["rope's beta_fast"] = fieldOf(rope, "beta_fast", 32);
    results["rope's beta_slow"] = fieldOf(rope, "beta_slow", 1);
    results["rope's truncate"] = fieldOf(rope, "truncate", true);
    if (type == "linear") return;
    const std::string trained = "original_max_position_embeddings";
    const Json positions = fieldOf(config_, "max_position_embeddings");
    results["rope's " + trained] = read(trained, fieldOf(rope, trained, positions));
    if (type == "dynamic" || fieldOf(rope, "factor").is_null()) keep("max_position_embeddings", {});
  }

  void keepWindows(bool slidesByDefault) {
    const Json window = read("sliding_window", config_.contains("sliding_window") ? 0 : 4096);
    if (window == 0 || !(slidesByDefault || read("use_sliding_window") == true)) return;
    const Json types = read("layer_types"), layers = fieldOf(config_, "num_hidden_layers", 32);
    const Json first = slidesByDefault ? Json(0) : read("max_window_layers", 28);
    constexpr int kMostLayers = 10'000;
    Json sliding = Json::array();
    for (size_t layer = 0; layer < kMostLayers && Json(layer) < layers; ++layer) {
      const bool isListed = types.is_array() && layer < types.size();
      if (isListed ? types[layer] == "sliding_attention" : !(Json(layer) < first)) {
        sliding.push_back(layer);
      }
    }
    if (sliding.empty()) return;
    results["sliding_window"] = window;
    results["the list of sliding layers (layer_types, max_window_layers)"] = sliding;
  }

  const Json& config_;
};

std::vector<std::string> differences(const Json& saved, const Json& own,
                                     const Json& fallback = {}) {
  std::vector<std::string> found;
  for (const std::string& key : keysOf(saved, own)) {
    const Json there = fieldOf(saved, key, fallback), here = fieldOf(own, key, fallback);
    if (there != here) found.push_back(describe(key, there, here));
  }
  return found;
}

}  // namespace

ModelDifferences compareConfigs(std::string_view savedText, std::string_view ownText) {
  const Json saved = parsed(savedText, "the checkpoint's config.json");
  const Json own = parsed(ownText, "the compiled model's config.json");
  if (!saved.is_object() || !own.is_object()) return {};
  Settings there(saved), here(own);
  // A decoder that classifies sequences reads the last token that is not padding.
  const auto classifies = [](const Json& config) {
    return fieldOf(config, "architectures").dump().find("ForSequenceClassification") !=
           std::string::npos;
  };
  if (classifies(saved) && !there.results.contains("is_decoder")) {
    there.results["pad_token_id"] = fieldOf(saved, "pad_token_id");
    here.results["pad_token_id"] = fieldOf(own, "pad_token_id");
    here.wasRead.insert("pad_token_id");
  }
  // It chooses a sequence classifier's loss. Without it, --loss does, and never the multi-label
  // one.
  const Json savedType = fieldOf(saved, "problem_type"), ownType = fieldOf(own, "problem_type");
  const char* multiLabel = "multi_label_classification";
  if ((classifies(saved) || fieldOf(saved, "architectures").empty()) &&
      (savedType == multiLabel || ownType == multiLabel ||
       (!savedType.is_null() && !ownType.is_null()))) {
    there.results["problem_type"] = savedType;
    here.results["problem_type"] = ownType;
    here.wasRead.insert("problem_type");
  }
  // Another kind of scaling has other fields throughout.
  if (fieldOf(there.results, "rope_type") != fieldOf(here.results, "rope_type")) {
    for (const std::string& key : keysOf(there.results, here.results)) {
      if (!key.starts_with("rope's ")) continue;
      there.results.erase(key);
      here.results.erase(key);
    }
  }
  ModelDifferences found{differences(there.meaning, here.meaning),
                         differences(there.results, here.results)};
  // The parameters show a fresh head, which only a training step's config describes.
  const std::set<std::string> incidental = {
      "architectures",        "id2label", "label2id",    "_name_or_path",
      "transformers_version", "dtype",    "torch_dtype", "use_cache"};
  for (const auto& [key, value] : own.items()) {
    if (here.wasRead.contains(key) || incidental.contains(key)) continue;
    if (saved.contains(key) && saved[key] != value) found.others.push_back(printable(key));
  }
  return found;
}

ModelDifferences compareGraphs(std::string_view savedText, std::string_view ownText) {
  Json saved = parsed(savedText, "the checkpoint's graph");
  Json own = parsed(ownText, kGraphSummaryFile);
  if (!saved.is_object() || !own.is_object()) return {};
  const bool isReordered = fieldOf(saved, kGraphOrderKey) != fieldOf(own, kGraphOrderKey);
  saved.erase(kGraphOrderKey);
  own.erase(kGraphOrderKey);
  ModelDifferences found{.inResults = differences(saved, own, 0)};
  for (std::string& difference : found.inResults) difference.insert(0, "the count of ");
  if (isReordered && found.inResults.empty())
    found.inResults = {concat(kGraphOrderKey, " differs")};
  return found;
}

}  // namespace partita

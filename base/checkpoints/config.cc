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

// Gemma 3's text model has its fields in a section.
Json flattened(Json config) {
  if (fieldOf(config, "model_type") != "gemma3") return config;
  if (const Json text = fieldOf(config, "text_config"); text.is_object()) config.update(text);
  config.erase("text_config");
  config["model_type"] = "gemma3_text";
  return config;
}

// The fields that configs have several ways to give, and all that count where the importer's own
// record of them is missing. That is so only for GPT-2, BERT, RoBERTa, Llama, Mistral and Qwen 2
// and 3, so these defaults are theirs, and no other family needs any here.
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
      keepDecoder(type);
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

  void keepDecoder(const Json& type) {
    // The shapes then settle the count and the width of the other heads.
    meaning["num_attention_heads"] = read("num_attention_heads", 32);
    const char* activation =
        type == "gemma2" || type == "gemma3_text" ? "hidden_activation" : "hidden_act";
    meaning[activation] = read(activation, "silu");
    keep("rms_norm_eps", 1e-6);
    keepWindows(type);

    // transformers 5 writes rope_parameters; 4 wrote rope_scaling beside rope_theta.
    const Json newer = read("rope_parameters"), older = read("rope_scaling");
    const Json base = read("rope_theta", 10000);
    if (type == "gemma3_text") {
      Json full = fieldOf(newer, "full_attention");
      if (older.is_object() && (full.is_object() || full.is_null())) full.update(older);
      keepRope(full, base);
      keepRope(fieldOf(newer, "sliding_attention"), read("rope_local_base_freq"),
               "the sliding layers' ");
      return;
    }
    const bool isNeoX = type == "gpt_neox";
    const Json& rope = older.empty() ? newer : older;
    keepRope(rope, isNeoX ? read("rotary_emb_base") : base);
    const char* share = "partial_rotary_factor";
    const Json outerShare = read(share, 1);
    results[share] = fieldOf(rope, share, isNeoX ? read("rotary_pct") : outerShare);
  }

  void keepRope(const Json& rope, const Json& base, const std::string& whose = "") {
    results[whose + "rope_theta"] = fieldOf(rope, "rope_theta", base);
    Json type = fieldOf(rope, "rope_type", fieldOf(rope, "type", "default"));
    const bool isPhi = meaning["model_type"] == "phi3";
    if (isPhi && (type == "su" || type == "yarn")) type = "longrope";
    results[whose + "rope_type"] = type;
    if (type == "default") return;
    const std::string its = whose + "rope's ";
    for (const std::string key :
         {"factor", "low_freq_factor", "high_freq_factor", "mscale", "mscale_all_dim",
          "attention_factor", "short_factor", "long_factor"}) {
      results[its + key] = fieldOf(rope, key);
    }
    results[its + "beta_fast"] = fieldOf(rope, "beta_fast", 32);
    results[its + "beta_slow"] = fieldOf(rope, "beta_slow", 1);
    results[its + "truncate"] = fieldOf(rope, "truncate", true);
    if (type == "linear") return;
    const std::string trained = "original_max_position_embeddings";
    const Json positions = fieldOf(config_, "max_position_embeddings");
    results[its + trained] = read(trained, fieldOf(rope, trained, positions));
    if (type == "dynamic" || fieldOf(rope, "factor").is_null()) keep("max_position_embeddings", {});
  }

  Json slidingLayers(const Json& type) {
    constexpr int kMostLayers = 10'000;
    const Json count = fieldOf(config_, "num_hidden_layers", 32), types = read("layer_types");
    const bool isOn = read("use_sliding_window") == true && type != "llama";
    const Json first = read("max_window_layers", 28);
    Json sliding = Json::array();
    for (size_t layer = 0; layer < kMostLayers && Json(layer) < count; ++layer) {
      const bool slides = types.is_array() && layer < types.size()
                              ? types[layer] == "sliding_attention"
                              : type == "mistral" || (isOn && !(Json(layer) < first));
      if (slides) sliding.push_back(layer);
    }
    return read(kSlidingLayersField, sliding);
  }

  void keepWindows(const Json& type) {
    const Json window = read("sliding_window", config_.contains("sliding_window") ? 0 : 4096);
    const Json sliding = slidingLayers(type);
    if (window == 0 || sliding.empty()) return;
    results["sliding_window"] = window;
    results[kSlidingLayersField] = sliding;
  }

  const Json& config_;
};

// Whether a field that the importer read may differ between two models that compute the same.
bool mayDiffer(const std::string& key) {
  static const std::set<std::string> kKeys = {
      // The parameters show these, and a config may leave them to follow from others.
      "head_dim", "num_key_value_heads", "num_experts", "num_local_experts", "n_routed_experts",
      "n_inner", "num_labels", "tie_word_embeddings",
      // These count only in some models, or through what they settle.
      "model_type", "is_causal", "pad_token_id", "problem_type", "max_position_embeddings",
      "original_max_position_embeddings", "sliding_window_pattern", "no_rope_layer_interval",
      // The importer takes only one value of these.
      "scoring_func", "topk_method", "moe_layer_freq",
      // These are settings of the training.
      "initializer_range", "output_router_logits", "router_aux_loss_coef", "router_jitter_noise"};
  return kKeys.contains(key) || key.ends_with("pdrop") || key.find("dropout") != std::string::npos;
}

// A config, and the importer's record of it.
struct Model {
  Model(const ConfigTexts& texts, const std::string& whose)
      : given(flattened(parsed(texts.config, whose + " config.json"))),
        used(parsed(texts.usedFields, concat(whose, ' ', kUsedFieldsFile))) {}

  Json completed() const {
    Json all = given;
    all.update(used);
    all["model_type"] = fieldOf(given, "model_type");
    return all;
  }

  Json given, used;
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

ModelDifferences compareConfigs(const ConfigTexts& savedTexts, const ConfigTexts& ownTexts) {
  Model savedModel(savedTexts, "the checkpoint's"), ownModel(ownTexts, "the compiled model's");
  if (!savedModel.given.is_object() || !ownModel.given.is_object()) return {};
  if (!savedModel.used.is_object() || !ownModel.used.is_object()) {
    savedModel.used = ownModel.used = Json::object();
  }
  const Json saved = savedModel.completed(), own = ownModel.completed();
  Settings there(saved), here(own);
  for (const std::string& key : keysOf(savedModel.used, ownModel.used)) {
    if (there.wasRead.contains(key) || here.wasRead.contains(key) || mayDiffer(key)) continue;
    // A default that only one job needed says nothing of the other.
    const bool isGiven = savedModel.given.contains(key) || ownModel.given.contains(key);
    if (!isGiven && !(saved.contains(key) && own.contains(key))) continue;
    there.results[key] = fieldOf(saved, key);
    here.results[key] = fieldOf(own, key);
    here.wasRead.insert(key);
  }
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
  for (const auto& [key, value] : ownModel.given.items()) {
    if (here.wasRead.contains(key) || incidental.contains(key)) continue;
    if (savedModel.given.value(key, value) != value) found.others.push_back(printable(key));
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

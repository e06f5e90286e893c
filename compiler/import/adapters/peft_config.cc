#include "compiler/import/adapters/peft_config.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/support/error.h"
#include "base/support/json_depth.h"
#include "base/support/text.h"

namespace partita::adapters {
namespace {

using Json = PeftConfig::Json;

constexpr size_t kLongestPattern = 4096, kLongestQuote = 200;
constexpr int64_t kMostRank = 1 << 16;
constexpr int kDefaultRank = 8, kDefaultAlpha = 8;

std::string shortened(const std::string& text) {
  return printable(text.substr(0, kLongestQuote)) + (text.size() > kLongestQuote ? "..." : "");
}

bool isOff(const Json& value) { return value.empty() || value == false; }

bool endsWithAny(const std::string& name, const std::vector<std::string>& endings) {
  return std::ranges::any_of(endings, [&](const auto& end) { return endsWithParts(name, end); });
}

}  // namespace

bool endsWithParts(std::string_view name, std::string_view ending) {
  return name == ending || (name.ends_with(ending) && name[name.size() - ending.size() - 1] == '.');
}

PeftConfig PeftConfig::parse(std::string_view text, const std::string& where) {
  checkJsonDepth(text, where);
  Json fields = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!fields.is_object()) refuse(where, ": is not a JSON object in UTF-8");
  return {std::move(fields), where};
}

PeftConfig::PeftConfig(Json fields, std::string where) : where_(std::move(where)) {
  fields_ = std::move(fields);
  refuseUnfollowed();
  targetsAll_ = field("target_modules") == "all-linear";
  targets_ = selection("target_modules");
  excluded_ = selection("exclude_modules");
  parameters_ = texts("target_parameters");
  saved_ = texts("modules_to_save");
  const Json& task = field("task_type");
  if (task == "SEQ_CLS" || task == "TOKEN_CLS") {
    saved_.insert(saved_.end(), {"classifier", "score", "pre_classifier"});
  } else if (task == "QUESTION_ANS") {
    saved_.emplace_back("qa_outputs");
  }
  if (field("target_modules").is_null() && parameters_.empty()) {
    refuseField("target_modules", "; list the adapter's modules, as PEFT does when it saves");
  }
  readScales();
  readLayers();
  if (const Json& rate = field("lora_dropout"); !rate.is_null()) {
    dropout_ = rate.is_number() ? rate.get<double>() : -1;
    if (dropout_ < 0 || dropout_ >= 1)
      refuseField("lora_dropout", "; it must be from 0 to below 1");
  }
}

const Json& PeftConfig::field(const std::string& key) const {
  static const Json kAbsent;
  const auto found = fields_.find(key);
  return found == fields_.end() ? kAbsent : *found;
}

void PeftConfig::refuseField(const std::string& key, const std::string& why) const {
  const std::string value = field(key).dump(-1, ' ', false, Json::error_handler_t::replace);
  refuse(where_, ": ", shortened(key), " is ", fields_.contains(key) ? shortened(value) : "missing",
         why);
}

// A field that is not known here may change what the adapter computes, unless it is turned off.
void PeftConfig::refuseUnfollowed() const {
  static const std::set<std::string> kFollowed = {"peft_type",
                                                  "task_type",
                                                  "r",
                                                  "lora_alpha",
                                                  "rank_pattern",
                                                  "alpha_pattern",
                                                  "use_rslora",
                                                  "lora_dropout",
                                                  "target_modules",
                                                  "exclude_modules",
                                                  "target_parameters",
                                                  "modules_to_save",
                                                  "layers_pattern",
                                                  "bias",
                                                  "layers_to_transform",
                                                  "init_lora_weights"};
  // PEFT works out fan_in_fan_out from the layer. The others describe, or serve a refused setting.
  static const std::set<std::string> kIdle = {
      "auto_mapping",  "base_model_name_or_path", "revision",
      "peft_version",  "inference_mode",          "fan_in_fan_out",
      "megatron_core", "qalora_group_size",       "eva_config",
      "loftq_config",  "runtime_config"};
  if (field("peft_type") != "LORA") refuseField("peft_type", "; only LORA is supported");
  if (const Json& bias = field("bias"); !bias.is_null() && bias != "none") {
    refuseField("bias", "; only \"none\" is supported");
  }
  if (const Json& start = field("init_lora_weights"); !start.is_null() && !start.is_boolean() &&
                                                      start != "gaussian" && start != "eva" &&
                                                      start != "orthogonal") {
    refuseField("init_lora_weights",
                ", which may change the base's weights too; have PEFT convert the adapter to a "
                "plain one when it saves");
  }
  for (const auto& [key, value] : fields_.items()) {
    if (kFollowed.contains(key) || kIdle.contains(key) || isOff(value)) continue;
    refuseField(key, ", which is not supported; merge the adapter with PEFT's merge_and_unload()");
  }
}

// Python's syntax and ECMAScript's agree on all that both accept, but for these two anchors.
std::regex PeftConfig::compile(const std::string& key, const std::string& pattern) const {
  const char* why = "; its regular expression is malformed, or has syntax that only Python knows";
  if (pattern.size() > kLongestPattern) refuseField(key, "; its regular expression is too long");
  if (pattern.find("\\A") != std::string::npos || pattern.find("\\Z") != std::string::npos) {
    refuseField(key, why);
  }
  try {
    return std::regex(pattern);
  } catch (const std::regex_error&) {
    refuseField(key, why);
  }
}

std::vector<std::string> PeftConfig::texts(const std::string& key) const {
  const Json& list = field(key);
  if (list.is_null()) return {};
  if (!list.is_array() || !std::ranges::all_of(list, &Json::is_string)) {
    refuseField(key, "; it must be a list of strings");
  }
  return list.get<std::vector<std::string>>();
}

PeftConfig::Selection PeftConfig::selection(const std::string& key) const {
  if (!field(key).is_string()) return {.endings = texts(key)};
  return {.pattern = compile(key, field(key).get<std::string>())};
}

double PeftConfig::checkedRank(const std::string& key, const Json& value) const {
  if (!value.is_number_integer() || value < 1 || value > kMostRank) {
    refuseField(key, concat("; a rank is a whole number from 1 to ", kMostRank));
  }
  return value.get<double>();
}

double PeftConfig::checkedAlpha(const std::string& key, const Json& value) const {
  if (!value.is_number()) refuseField(key, "; an alpha is a number");
  return value.get<double>();
}

void PeftConfig::readScales() {
  rank_ = checkedRank("r", fields_.value("r", Json(kDefaultRank)));
  alpha_ = checkedAlpha("lora_alpha", fields_.value("lora_alpha", Json(kDefaultAlpha)));
  const auto overrides = [&](const std::string& key, auto check) {
    if (!field(key).is_object() && !field(key).is_null())
      refuseField(key, "; it must be an object");
    std::vector<Override> all;
    for (const auto& item : field(key).items()) {
      all.push_back(
          {compile(key, "(.*\\.)?(" + item.key() + ")"), (this->*check)(key, item.value())});
    }
    return all;
  };
  ranks_ = overrides("rank_pattern", &PeftConfig::checkedRank);
  alphas_ = overrides("alpha_pattern", &PeftConfig::checkedAlpha);
  const Json& flag = field("use_rslora");
  if (!flag.is_boolean() && !flag.is_null())
    refuseField("use_rslora", "; it must be true or false");
  stabilizesRank_ = flag == true;
}

void PeftConfig::readLayers() {
  const Json& given = field("layers_to_transform");
  if (given.is_null()) return;
  for (const Json& layer : given.is_array() ? given : Json::array({given})) {
    if (!layer.is_number_integer()) {
      refuseField("layers_to_transform", "; it must be a whole number, or a list of them");
    }
    layers_.push_back(layer.get<int64_t>());
  }
  const std::string key = "layers_pattern";
  const std::vector<std::string> lists =
      field(key).is_string() ? std::vector{field(key).get<std::string>()} : texts(key);
  for (const std::string& list : lists) {
    if (!list.empty())
      layerPatterns_.push_back(compile(key, "(?:^|.*?\\.)" + list + "\\.(\\d+)\\."));
  }
  if (layerPatterns_.empty()) layerPatterns_.emplace_back(R"(.*?\.[^.]*\.(\d+)\.)");
}

bool PeftConfig::isInChosenLayer(const std::string& module) const {
  if (layers_.empty()) return true;
  for (const std::regex& pattern : layerPatterns_) {
    std::smatch match;
    if (!std::regex_search(module, match, pattern, std::regex_constants::match_continuous))
      continue;
    const std::string index = match.str(match.size() - 1);
    return std::ranges::any_of(layers_, [&](int64_t layer) { return concat(layer) == index; });
  }
  return false;
}

bool PeftConfig::targetsModule(const std::string& module) const {
  const bool isExcluded = excluded_.pattern ? std::regex_match(module, *excluded_.pattern)
                                            : endsWithAny(module, excluded_.endings);
  if (isExcluded || saves(module + ".weight")) return false;
  if (targets_.pattern) return targetsAll_ || std::regex_match(module, *targets_.pattern);
  return std::ranges::count(targets_.endings, module) != 0 ||
         (endsWithAny(module, targets_.endings) && isInChosenLayer(module));
}

bool PeftConfig::targetsParameter(const std::string& name) const {
  return endsWithAny(name, parameters_);
}

bool PeftConfig::saves(const std::string& tensor) const {
  for (size_t dot = tensor.find('.'); dot != std::string::npos; dot = tensor.find('.', dot + 1)) {
    if (endsWithAny(tensor.substr(0, dot), saved_)) return true;
  }
  return false;
}

void PeftConfig::addModuleToSave(const std::string& module) {
  saved_.push_back(module);
  fields_["modules_to_save"].push_back(module);
}

void PeftConfig::setDropout(double rate) { fields_["lora_dropout"] = dropout_ = rate; }

int64_t PeftConfig::rankOf(const std::string& target) const {
  const auto found = std::ranges::find_if(
      ranks_, [&](const Override& each) { return std::regex_match(target, each.pattern); });
  return std::llround(found == ranks_.end() ? rank_ : found->value);
}

double PeftConfig::scaleOf(const std::string& target) const {
  const auto found = std::ranges::find_if(
      alphas_, [&](const Override& each) { return std::regex_match(target, each.pattern); });
  const auto rank = static_cast<double>(rankOf(target));
  return (found == alphas_.end() ? alpha_ : found->value) /
         (stabilizesRank_ ? std::sqrt(rank) : rank);
}

}  // namespace partita::adapters

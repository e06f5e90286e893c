#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <regex>
#include <string>
#include <string_view>
#include <vector>

namespace partita::adapters {

// Whether a dotted name is `ending`, or ends with its parts.
bool endsWithParts(std::string_view name, std::string_view ending);

// An adapter_config.json, with the meanings that PEFT gives its fields.
class PeftConfig {
 public:
  using Json = nlohmann::ordered_json;

  // Both refuse any setting that is not followed. `where` starts every refusal.
  PeftConfig(Json fields, std::string where);
  static PeftConfig parse(std::string_view text, const std::string& where);

  const std::string& where() const { return where_; }
  const Json& fields() const { return fields_; }

  // With "all-linear", only the adapter's tensors tell which modules it has.
  bool listsTargets() const { return !targetsAll_; }
  bool targetsModule(const std::string& module) const;
  bool targetsParameter(const std::string& name) const;
  bool targetsAnyParameter() const { return !parameters_.empty(); }
  // Whether the tensor is of one of `modules_to_save`.
  bool saves(const std::string& tensor) const;
  void addModuleToSave(const std::string& module);

  // By a module's name, or by a parameter's if that is what is targeted.
  int64_t rankOf(const std::string& target) const;
  double scaleOf(const std::string& target) const;
  double dropout() const { return dropout_; }
  void setDropout(double rate);

 private:
  // A text is a regular expression for a whole name, and a list has names' endings.
  struct Selection {
    std::optional<std::regex> pattern;
    std::vector<std::string> endings;
  };
  struct Override {
    std::regex pattern;
    double value;
  };

  [[noreturn]] void refuseField(const std::string& key, const std::string& why) const;
  const Json& field(const std::string& key) const;  // Null if it is absent.
  void refuseUnfollowed() const;
  std::regex compile(const std::string& key, const std::string& pattern) const;
  std::vector<std::string> texts(const std::string& key) const;
  Selection selection(const std::string& key) const;
  double checkedRank(const std::string& key, const Json& value) const;
  double checkedAlpha(const std::string& key, const Json& value) const;
  void readScales();
  void readLayers();
  bool isInChosenLayer(const std::string& module) const;

  Json fields_;
  std::string where_;
  bool targetsAll_ = false, stabilizesRank_ = false;
  Selection targets_, excluded_;
  std::vector<std::string> parameters_, saved_;
  std::vector<int64_t> layers_;
  std::vector<std::regex> layerPatterns_;
  double rank_ = 0, alpha_ = 0, dropout_ = 0;
  std::vector<Override> ranks_, alphas_;
};

}  // namespace partita::adapters

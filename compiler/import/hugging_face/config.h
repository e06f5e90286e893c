#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

namespace partita::hugging_face {

// A JSON object of a model's folder. A field of the wrong kind is refused by file, key and value.
// A fallback stands in for a field that is absent; one that is null is refused unless noted.
class Config {
 public:
  static Config read(const std::filesystem::path& file);

  const std::string& file() const { return file_; }
  std::vector<std::string> keys() const;
  bool has(const std::string& key) const;
  // Present and not null.
  bool isSet(const std::string& key) const;
  // Not set, or a list or an object without items.
  bool isEmpty(const std::string& key) const;
  // How many items a list or an object has; 0 if it is not set.
  int64_t length(const std::string& key) const;

  // From `least` up to 2^31.
  int64_t integer(const std::string& key, std::optional<int64_t> fallback = std::nullopt,
                  int64_t least = 1) const;
  // Above zero.
  double positive(const std::string& key, std::optional<double> fallback = std::nullopt) const;
  // Zero or above.
  double real(const std::string& key, std::optional<double> fallback = std::nullopt) const;
  // Null is false, as in Python.
  bool flag(const std::string& key, bool fallback = false) const;
  std::string text(const std::string& key,
                   const std::optional<std::string>& fallback = std::nullopt) const;

  // These are empty if the field is not set.
  Config section(const std::string& key) const;
  std::vector<std::string> texts(const std::string& key) const;
  std::vector<int64_t> integers(const std::string& key) const;  // One alone is a list too.
  std::vector<std::vector<int64_t>> integerLists(const std::string& key) const;
  std::vector<double> positives(const std::string& key) const;

  // A copy in which `keys` are as in `other`, present or not.
  Config withFieldsOf(const Config& other, const std::vector<std::string>& keys) const;
  // A copy with transformers' defaults for the fields that are absent, and for sections that are
  // null.
  Config withDefaultsOf(const std::string& modelType) const;

  // A JSON object of the numbers, flags and texts that were read from the model's own fields, with
  // the fallbacks that stood in. Weight checkpoints compare models by it.
  std::string usedFields() const;
  // Adds to those a list of layers, which configs have several ways to give.
  void noteLayers(const std::string& key, const std::vector<int64_t>& layers) const;

  // "FILE: KEY is VALUE" and then `why`.
  [[noreturn]] void refuseField(const std::string& key, const std::string& why) const;

 private:
  Config(std::string file, std::string path, std::shared_ptr<const nlohmann::json> object,
         std::shared_ptr<nlohmann::json> used = nullptr);
  template <class T>
  T used(const std::string& key, T value) const;
  const nlohmann::json* find(const std::string& key) const;

  std::string file_;
  std::string path_;  // Of a section: "rope_scaling."
  std::shared_ptr<const nlohmann::json> object_;
  std::shared_ptr<nlohmann::json> used_;  // Null in a section, unless that is the text model's.
};

}  // namespace partita::hugging_face

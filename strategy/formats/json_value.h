#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "nlohmann/json_fwd.hpp"

#include "base/layout/shape.h"

namespace partita {

// A place in a JSON text that people edit. Whatever is not as expected there is refused, with its
// path. A missing value, or a null, is false and has no items.
class JsonValue {
 public:
  // Takes comments, and refuses a key that an object has twice.
  static JsonValue parse(std::string_view text);

  explicit operator bool() const;
  bool isText() const;

  JsonValue operator[](const std::string& key) const;
  JsonValue at(const std::string& key) const;  // Must be there.
  std::vector<std::pair<std::string, JsonValue>> members() const;
  std::vector<JsonValue> items() const;
  // The same value under a path that people know better.
  JsonValue knownAs(std::string path) const { return {root_, value_, std::move(path)}; }

  std::string text() const;
  std::vector<std::string> texts() const;
  bool truth() const;
  double number() const;
  int64_t integer(int64_t least, int64_t most) const;
  Shape integers(int64_t least, int64_t most) const;

  template <class Enum>
  Enum choice(std::initializer_list<Enum> choices) const {
    std::string names;
    for (Enum value : choices) {
      if (isText() && text() == nameOf(value)) return value;
      names += (names.empty() ? "one of " : ", ") + std::string(nameOf(value));
    }
    refuseValue(names);
  }

  void expectKeys(const std::vector<std::string>& known) const;
  [[noreturn]] void refuseKey(const std::string& key, const std::vector<std::string>& known) const;
  [[noreturn]] void refuseValue(const std::string& expected) const;
  const std::string& path() const { return path_; }

 private:
  JsonValue(std::shared_ptr<const nlohmann::json> root, const nlohmann::json* value,
            std::string path)
      : root_(std::move(root)), value_(value), path_(std::move(path)) {}

  std::string owner() const { return path_.empty() ? "the file" : path_; }

  std::shared_ptr<const nlohmann::json> root_;
  const nlohmann::json* value_;
  std::string path_;
};

}  // namespace partita

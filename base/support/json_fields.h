#pragma once

// The JSON files of a compiled folder. Unlike nlohmann's own macros, this refuses a number
// that its field would truncate or wrap, and keeps names that are not UTF-8.

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/support/error.h"
#include "base/support/json_depth.h"
#include "base/support/text.h"

namespace partita {

// Schema::forEachField(value, field) calls field(key, member) for each member of a struct, and
// Schema::namesOf(value) lists an enumeration's names. `where` starts every refusal.
template <class Schema, class Json = nlohmann::ordered_json>
class JsonFields {
 public:
  template <class T>
  static Json encode(const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      return value;
    } else if constexpr (std::is_enum_v<T>) {
      return Schema::namesOf(value)[static_cast<size_t>(value)];
    } else if constexpr (std::is_same_v<T, std::string>) {
      // A JSON string cannot hold other bytes, so those become a list of numbers.
      return isUtf8(value) ? Json(value) : encode(std::vector<uint8_t>(value.begin(), value.end()));
    } else if constexpr (requires { value.has_value(); }) {
      return value ? encode(*value) : Json();
    } else if constexpr (requires { value.begin(); }) {
      Json list = Json::array();
      for (const auto& item : value) list.push_back(encode(item));
      return list;
    } else {
      Json object = Json::object();
      Schema::forEachField(
          value, [&](const char* key, const auto& field) { object[key] = encode(field); });
      return object;
    }
  }

  // Gives `take` the parsed text, and refuses what the library throws in either.
  template <class Take>
  static void read(std::string_view text, std::string_view where, const Take& take) {
    checkJsonDepth(text, where);
    try {
      take(Json::parse(text));
    } catch (const nlohmann::json::exception& error) {
      refuse(where, ": is malformed: ", printable(error.what()), kAdvice);
    }
  }

  template <class T>
  static void decode(const Json& json, T& value, std::string_view where) {
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      if (!fits<T>(json)) {
        refuse(where, ": is malformed: ", printable(json.dump(-1, ' ', true).substr(0, 40)),
               " is not a whole number in its field's range", kAdvice);
      }
      json.get_to(value);
    } else if constexpr (std::is_arithmetic_v<T>) {
      json.get_to(value);
    } else if constexpr (std::is_enum_v<T>) {
      const auto name = json.template get<std::string>();
      const auto& names = Schema::namesOf(value);
      const auto found = std::find(names.begin(), names.end(), name);
      if (found == names.end()) refuse(where, ": unknown value ", printable(name), kAdvice);
      value = static_cast<T>(found - names.begin());
    } else if constexpr (std::is_same_v<T, std::string>) {
      std::vector<uint8_t> bytes;
      if (json.is_array()) decode(json, bytes, where);
      value = json.is_array() ? std::string(bytes.begin(), bytes.end())
                              : json.template get<std::string>();
    } else if constexpr (requires { value.has_value(); }) {
      if (!json.is_null()) decode(json, value.emplace(), where);
    } else if constexpr (requires { value.begin(); }) {
      for (const Json& item : json.template get_ref<const typename Json::array_t&>()) {
        decode(item, value.emplace_back(), where);
      }
    } else {
      Schema::forEachField(
          value, [&](const char* key, auto& field) { decode(json.at(key), field, where); });
    }
  }

 private:
  static constexpr const char* kAdvice = "; compile the model again";

  template <class Integer>
  static bool fits(const Json& json) {
    if (json.is_number_unsigned()) return std::in_range<Integer>(json.template get<uint64_t>());
    return json.is_number_integer() && std::in_range<Integer>(json.template get<int64_t>());
  }
};

}  // namespace partita

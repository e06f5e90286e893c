#include "strategy/formats/json_value.h"

#include <cmath>
#include <set>

#include "nlohmann/json.hpp"

#include "base/support/error.h"
#include "base/support/text.h"
#include "strategy/formats/names.h"

namespace partita {
namespace {

using Json = nlohmann::json;

constexpr int kMostDepth = 16;
constexpr size_t kMostShown = 60;

// The library's message, less its code.
std::string describe(const Json::exception& error) {
  const std::string_view message = error.what();
  std::string shown = printable(message.substr(message.find("] ") + 2, 4 * kMostShown));
  if (message.find("unexpected ']'; expected '['") != message.npos ||
      message.find("unexpected '}'; expected string") != message.npos) {
    shown += "; delete the comma before it";
  }
  return shown;
}

}  // namespace

JsonValue JsonValue::parse(std::string_view text) {
  std::vector<std::set<std::string>> keys;  // Of the objects that are open.
  const auto watch = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > kMostDepth) refuse("its brackets nest more than ", kMostDepth, " deep");
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key && !keys.back().insert(value.get<std::string>()).second) {
      refuse("an object has the key \"", printable(value.get<std::string>()),
             "\" twice; delete one");
    }
    return true;
  };
  // The parser would stop there, as if the text ended.
  if (const size_t at = text.find('\0'); at != text.npos) {
    refuse("it is no valid JSON: byte ", at, " is a NUL; save it as UTF-8 text");
  }
  try {
    auto root = std::make_shared<const Json>(
        Json::parse(text, watch, /*allow_exceptions=*/true, /*ignore_comments=*/true));
    return {root, root.get(), ""};
  } catch (const Json::exception& error) {
    refuse("it is no valid JSON: ", describe(error));
  }
}

JsonValue::operator bool() const { return value_ != nullptr && !value_->is_null(); }

bool JsonValue::isText() const { return *this && value_->is_string(); }

JsonValue JsonValue::operator[](const std::string& key) const {
  if (*this && !value_->is_object()) refuseValue("an object");
  const bool isThere = *this && value_->contains(key);
  return {root_, isThere ? &value_->at(key) : nullptr,
          (path_.empty() ? "" : path_ + ".") + printable(key)};
}

JsonValue JsonValue::at(const std::string& key) const {
  JsonValue found = (*this)[key];
  if (!found) refuse(owner(), " lacks \"", key, "\"");
  return found;
}

std::vector<std::pair<std::string, JsonValue>> JsonValue::members() const {
  if (!*this) return {};
  if (!value_->is_object()) refuseValue("an object");
  std::vector<std::pair<std::string, JsonValue>> members;
  for (const auto& member : value_->items())
    members.emplace_back(member.key(), (*this)[member.key()]);
  return members;
}

std::vector<JsonValue> JsonValue::items() const {
  if (!*this) return {};
  if (!value_->is_array()) refuseValue("a list");
  std::vector<JsonValue> items;
  for (const Json& item : *value_) {
    items.push_back({root_, &item, path_ + "[" + std::to_string(items.size()) + "]"});
    if (item.is_null()) items.back().refuseValue("a value");
  }
  return items;
}

std::string JsonValue::text() const {
  if (!isText()) refuseValue("a string");
  return value_->get<std::string>();
}

std::vector<std::string> JsonValue::texts() const {
  std::vector<std::string> texts;
  for (const JsonValue& item : items()) texts.push_back(item.text());
  return texts;
}

bool JsonValue::truth() const {
  if (!*this || !value_->is_boolean()) refuseValue("true or false");
  return value_->get<bool>();
}

double JsonValue::number() const {
  if (!*this || !value_->is_number()) refuseValue("a number");
  return value_->get<double>();
}

int64_t JsonValue::integer(int64_t least, int64_t most) const {
  // Beyond this a double skips whole numbers.
  constexpr int64_t kMostExact = int64_t{1} << 53;
  most = std::min(most, kMostExact - 1);
  const double value = *this && value_->is_number() ? number() : std::nan("");
  if (value != std::trunc(value) || value < static_cast<double>(least) ||
      value > static_cast<double>(most)) {
    refuseValue(concat("a whole number from ", least, " to ", most));
  }
  return static_cast<int64_t>(value);
}

Shape JsonValue::integers(int64_t least, int64_t most) const {
  Shape numbers;
  for (const JsonValue& item : items()) numbers.push_back(item.integer(least, most));
  return numbers;
}

void JsonValue::expectKeys(const std::vector<std::string>& known) const {
  for (const auto& [key, value] : members()) {
    if (std::ranges::count(known, key) == 0) refuseKey(key, known);
  }
}

void JsonValue::refuseKey(const std::string& key, const std::vector<std::string>& known) const {
  refuse(owner(), " has the unknown key \"", printable(key), "\"; the nearest is \"",
         nearestName(key, known), "\"");
}

void JsonValue::refuseValue(const std::string& expected) const {
  const std::string shown = value_ != nullptr ? value_->dump() : "missing";
  refuse(owner(), " is ", printable(shown.substr(0, kMostShown)),
         shown.size() > kMostShown ? "..." : "", "; give ", expected);
}

}  // namespace partita

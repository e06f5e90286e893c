#include "compiler/import/hugging_face/config.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/support/error.h"
#include "base/support/files.h"
#include "base/support/json_depth.h"
#include "base/support/text.h"

namespace partita::hugging_face {
namespace {

using Json = nlohmann::json;

constexpr int64_t kLargestInteger = int64_t{1} << 31;
constexpr size_t kLongestQuote = 200;

std::string shortened(const std::string& text) {
  return printable(text.substr(0, kLongestQuote)) + (text.size() > kLongestQuote ? "..." : "");
}

std::string describe(const Json& value) {
  if (std::ranges::any_of(value, [](const Json& item) { return item.is_structured(); })) {
    return value.is_array() ? "a list" : "an object";
  }
  return shortened(value.dump());
}

bool isPositive(const Json& value) { return value.is_number() && value.get<double>() > 0; }

}  // namespace

Config::Config(std::string file, std::string path, std::shared_ptr<const Json> object,
               std::shared_ptr<Json> used)
    : file_(std::move(file)),
      path_(std::move(path)),
      object_(std::move(object)),
      used_(std::move(used)) {}

template <class T>
T Config::used(const std::string& key, T value) const {
  if (used_) used_->emplace(key, value);
  return value;
}

std::string Config::usedFields() const { return used_ ? used_->dump(1) + "\n" : ""; }

void Config::noteLayers(const std::string& key, const std::vector<int64_t>& layers) const {
  used(key, layers);
}

Config Config::read(const std::filesystem::path& file) {
  const std::string name = printable(file.string());
  const std::string text = readFile(file);
  checkJsonDepth(text, name);
  std::shared_ptr<const Json> object;
  try {
    object = std::make_shared<const Json>(Json::parse(text));
  } catch (const Json::exception& error) {
    const std::string what = error.what();
    refuse(name, ": is not JSON in UTF-8: ", shortened(what.substr(what.find("] ") + 2)));
  }
  if (!object->is_object()) refuse(name, ": holds ", describe(*object), ", not a JSON object");
  return {name, "", std::move(object), std::make_shared<Json>(Json::object())};
}

const Json* Config::find(const std::string& key) const {
  const auto field = object_->find(key);
  return field == object_->end() ? nullptr : &*field;
}

void Config::refuseField(const std::string& key, const std::string& why) const {
  const Json* value = find(key);
  refuse(file_, ": ", path_, shortened(key), " is ", value ? describe(*value) : "missing", why);
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> keys;
  for (const auto& field : object_->items()) keys.push_back(field.key());
  return keys;
}

bool Config::has(const std::string& key) const { return find(key) != nullptr; }

bool Config::isSet(const std::string& key) const { return has(key) && !find(key)->is_null(); }

bool Config::isEmpty(const std::string& key) const { return !has(key) || find(key)->empty(); }

int64_t Config::length(const std::string& key) const {
  if (!isSet(key)) return 0;
  if (!find(key)->is_structured()) refuseField(key, "; it must be a list or an object");
  return std::ssize(*find(key));
}

int64_t Config::integer(const std::string& key, std::optional<int64_t> fallback,
                        int64_t least) const {
  const Json* value = find(key);
  if (!value && fallback) return used(key, *fallback);
  const double number = value && value->is_number() ? value->get<double>() : NAN;
  if (number != std::floor(number) || number < static_cast<double>(least) ||
      number > static_cast<double>(kLargestInteger)) {
    refuseField(key, concat("; it must be a whole number from ", least, " to ", kLargestInteger));
  }
  return used(key, static_cast<int64_t>(number));
}

double Config::positive(const std::string& key, std::optional<double> fallback) const {
  const Json* value = find(key);
  if (!value && fallback) return used(key, *fallback);
  if (!value || !isPositive(*value)) refuseField(key, "; it must be a number above 0");
  return used(key, value->get<double>());
}

double Config::real(const std::string& key, std::optional<double> fallback) const {
  const Json* value = find(key);
  if (!value && fallback) return used(key, *fallback);
  if (!value || !value->is_number() || value->get<double>() < 0) {
    refuseField(key, "; it must be a number, 0 or above");
  }
  return used(key, value->get<double>());
}

bool Config::flag(const std::string& key, bool fallback) const {
  if (!isSet(key)) return used(key, !has(key) && fallback);
  if (!find(key)->is_boolean()) refuseField(key, "; it must be true or false");
  return used(key, find(key)->get<bool>());
}

std::string Config::text(const std::string& key, const std::optional<std::string>& fallback) const {
  const Json* value = find(key);
  if (!value && fallback) return used(key, *fallback);
  if (!value || !value->is_string()) refuseField(key, "; it must be a string");
  return used(key, value->get<std::string>());
}

Config Config::section(const std::string& key) const {
  const std::string path = path_ + key + ".";
  if (!isSet(key)) return {file_, path, std::make_shared<const Json>(Json::object())};
  if (!find(key)->is_object()) refuseField(key, "; it must be an object");
  return {file_, path, std::shared_ptr<const Json>(object_, find(key)),
          key == "text_config" ? used_ : nullptr};
}

Config Config::withFieldsOf(const Config& other, const std::vector<std::string>& keys) const {
  Json object = *object_;
  for (const std::string& key : keys) {
    object.erase(key);
    if (const Json* value = other.find(key)) object[key] = *value;
  }
  return {file_, path_, std::make_shared<const Json>(std::move(object)), used_};
}

std::vector<std::string> Config::texts(const std::string& key) const {
  if (!isSet(key)) return {};
  const Json& list = *find(key);
  if (!list.is_array() || !std::ranges::all_of(list, &Json::is_string)) {
    refuseField(key, "; it must be a list of strings");
  }
  return list.get<std::vector<std::string>>();
}

std::vector<int64_t> Config::integers(const std::string& key) const {
  if (!isSet(key)) return {};
  const Json list = find(key)->is_array() ? *find(key) : Json::array({*find(key)});
  if (!std::ranges::all_of(list, &Json::is_number_integer)) {
    refuseField(key, "; it must be a whole number, or a list of them");
  }
  return list.get<std::vector<int64_t>>();
}

std::vector<std::vector<int64_t>> Config::integerLists(const std::string& key) const {
  if (!isSet(key)) return {};
  const Json& lists = *find(key);
  const auto holdsIntegers = [](const Json& list) {
    return list.is_array() && std::ranges::all_of(list, &Json::is_number_integer);
  };
  if (!lists.is_array() || !std::ranges::all_of(lists, holdsIntegers)) {
    refuseField(key, "; it must be a list of lists of whole numbers");
  }
  return lists.get<std::vector<std::vector<int64_t>>>();
}

std::vector<double> Config::positives(const std::string& key) const {
  if (!isSet(key)) return {};
  const Json& list = *find(key);
  if (!list.is_array() || !std::ranges::all_of(list, isPositive)) {
    refuseField(key, "; it must be a list of numbers above 0");
  }
  return list.get<std::vector<double>>();
}

}  // namespace partita::hugging_face

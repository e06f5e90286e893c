#include "backend/runtime/training/run_settings.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/text.h"

namespace partita::runtime {
namespace {

using Json = nlohmann::json;

constexpr int64_t kMostSteps = 1'000'000'000'000;

double parseReal(const std::string& flag, const std::string& text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value)) {
    refuse(flag, " ", printable(text), ": give a number");
  }
  return value;
}

class FlagReader {
 public:
  explicit FlagReader(const Flags& flags) : flags_(flags) {}

  std::vector<std::string> all(const std::string& flag) const {
    const auto found = flags_.find(flag);
    return found == flags_.end() ? std::vector<std::string>() : found->second;
  }
  std::vector<std::filesystem::path> paths(const std::string& flag) const {
    const std::vector<std::string> values = all(flag);
    return {values.begin(), values.end()};
  }
  std::optional<std::string> text(const std::string& flag) const { return valueOf(flags_, flag); }
  std::optional<double> real(const std::string& flag) const {
    const std::optional<std::string> value = text(flag);
    return value ? std::optional(parseReal(flag, *value)) : std::nullopt;
  }
  std::optional<int64_t> count(const std::string& flag, int64_t least,
                               int64_t most = kMostSteps) const {
    const std::optional<std::string> value = text(flag);
    return value ? std::optional(parseCount(flag, *value, least, most)) : std::nullopt;
  }
  std::optional<uint64_t> seed(const std::string& flag) const {
    return count(flag, 0, std::numeric_limits<int64_t>::max());
  }
  // The names are in the enumeration's order, and the first is the default.
  template <class Enum>
  Enum choice(const std::string& flag, const std::array<std::string_view, 3>& names) const {
    const std::string value = text(flag).value_or(std::string(names[0]));
    const auto found = std::ranges::find(names, value);
    if (found != names.end()) return static_cast<Enum>(found - names.begin());
    refuse(flag, " ", printable(value), ": give ", names[0], ", ", names[1], " or ", names[2]);
  }

 private:
  const Flags& flags_;
};

Hyperparameters hyperparametersOf(const FlagReader& flags) {
  Hyperparameters values;
  values.learningRate = flags.real("--lr").value_or(values.learningRate);
  values.weightDecay = flags.real("--weight-decay").value_or(values.weightDecay);
  values.epsilon = flags.real("--epsilon").value_or(values.epsilon);
  values.clipNorm = flags.real("--clip-norm");
  if (const std::optional<std::string> betas = flags.text("--betas")) {
    const size_t comma = betas->find(',');
    const size_t second = betas->find_first_not_of(", ", comma);
    if (second == std::string::npos || std::ranges::count(*betas, ',') != 1) {
      refuse("--betas ", printable(*betas), ": give two numbers, as in 0.9,0.999");
    }
    values.beta1 = parseReal("--betas", betas->substr(0, comma));
    values.beta2 = parseReal("--betas", betas->substr(second));
  }
  checkHyperparameters(values);
  return values;
}

}  // namespace

RunSettings settingsOf(const Flags& given) {
  const FlagReader flags(given);
  return {
      .data = flags.paths("--data"),
      .evalData = flags.paths("--eval-data"),
      .steps = flags.count("--steps", 0),
      .epochs = flags.count("--epochs", 1).value_or(1),
      .shuffleSeed = flags.seed("--shuffle"),
      .lastBatch = flags.choice<LastBatch>("--last-batch", {"pad", "drop", "error"}),
      .hyperparameters = hyperparametersOf(flags),
      .schedule = {flags.choice<Schedule::Decay>("--schedule", {"constant", "linear", "cosine"}),
                   flags.count("--warmup-steps", 0).value_or(0)},
      .session = {.seed = flags.seed("--seed").value_or(0),
                  .noDecay = flags.all("--no-decay"),
                  .isDeterministic = given.contains("--deterministic")},
      .log = flags.text("--log"),
      .save = flags.text("--save"),
      .evalEvery = flags.count("--eval-every", 1),
      .saveEvery = flags.count("--save-every", 1)};
}

std::string toJson(const SavedRun& run) {
  Json json = {{"options", Json::object()}};
  for (auto [flag, values] : run.flags) {
    if (!isSavedFlag(flag)) continue;
    if (flag == "--data" || flag == "--eval-data") {
      for (std::string& path : values) path = std::filesystem::absolute(path);
    }
    json["options"][flag.substr(2)] = values;
  }
  if (run.data) {
    json["data"] = {{"epoch", run.data->position.epoch},
                    {"taken", run.data->position.taken},
                    {"examples", run.data->examples},
                    {"first_row_checksum", run.data->firstExample}};
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

SavedRun parseSavedRun(const std::string& text) {
  const auto count = [](const Json& object, const char* key) {
    const Json& value = object.at(key);
    constexpr uint64_t kLargest = uint64_t{1} << 60;
    if (!value.is_number_unsigned() || value.get<uint64_t>() > kLargest) {
      refuse("its ", key, " is not a count");
    }
    return value.get<int64_t>();
  };
  try {
    const Json json = Json::parse(text);
    SavedRun run{.step = count(json, "step")};
    for (auto& [name, values] : json.value("options", Json::object()).get<Flags>()) {
      if (!isSavedFlag("--" + name)) {
        refuse("it was trained with --", printable(name), ", which this program does not have");
      }
      run.flags["--" + name] = std::move(values);
    }
    if (json.contains("data")) {
      const Json& data = json.at("data");
      run.data = {{count(data, "epoch"), count(data, "taken")},
                  count(data, "examples"),
                  static_cast<uint32_t>(count(data, "first_row_checksum"))};
    }
    return run;
  } catch (const Json::exception& error) {
    refuse("its record of the run is malformed: ", printable(error.what()));
  }
}

}  // namespace partita::runtime

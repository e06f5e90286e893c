#include "runtime/cli/run_settings.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/support/files.h"
#include "base/support/text.h"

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

int64_t countIn(const Json& value, const char* key) {
  constexpr uint64_t kLargest = uint64_t{1} << 56;
  if (!value.is_number_unsigned() || value.get<uint64_t>() > kLargest) {
    refuse("its ", key, " is not a count");
  }
  return value.get<int64_t>();
}

int64_t count(const Json& object, const char* key) { return countIn(object.at(key), key); }

Json toJson(const DataMark& mark) {
  Json json = {{"epoch", mark.position.epoch},
               {"taken", mark.position.taken},
               {"examples", mark.examples},
               {"first_row_checksum", mark.firstExample}};
  for (const PartMark& part : mark.parts) {
    json["parts"].push_back({{"examples", part.examples}, {"row_checksums", part.samples}});
  }
  if (!mark.order) return json;
  Json& order = json["order"] = {{"block", mark.order->block}, {"sizes", mark.order->sizes}};
  if (mark.order->seed) order["seed"] = *mark.order->seed;
  for (const Range& run : mark.order->runs) order["runs"].push_back({run.begin, run.end});
  return json;
}

EpochOrder parseOrder(const Json& json, int64_t examples) {
  EpochOrder order{.block = count(json, "block")};
  if (json.contains("seed")) order.seed = json.at("seed").get<uint64_t>();
  for (const Json& size : json.at("sizes")) order.sizes.push_back(countIn(size, "sizes"));
  for (const Json& run : json.at("runs")) {
    order.runs.push_back({countIn(run.at(0), "runs"), countIn(run.at(1), "runs")});
  }
  std::vector<Range> sorted = order.runs;
  std::ranges::sort(sorted, {}, &Range::begin);
  int64_t covered = 0;
  for (const Range& run : sorted) covered = run.begin == covered && run.size() > 0 ? run.end : -1;
  if (covered != examples || order.block == 0 || order.sizes.empty() ||
      !std::ranges::is_sorted(order.sizes) || order.sizes.back() != examples) {
    refuse("its order of the data does not hold each row once");
  }
  return order;
}

DataMark parseMark(const Json& json) {
  DataMark mark{{count(json, "epoch"), count(json, "taken")},
                count(json, "examples"),
                static_cast<uint32_t>(count(json, "first_row_checksum"))};
  int64_t left = mark.examples;
  for (const Json& entry : json.value("parts", Json::array())) {
    const PartMark& part = mark.parts.emplace_back(
        PartMark{count(entry, "examples"), entry.at("row_checksums").get<std::vector<uint32_t>>()});
    left = part.examples > 0 && !part.samples.empty() && left > 0 ? left - part.examples : -1;
  }
  if (!mark.parts.empty() && left != 0) refuse("its parts of the data do not add up");
  if (json.contains("order")) mark.order = parseOrder(json.at("order"), mark.examples);
  return mark;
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
  if (run.data) json["data"] = toJson(*run.data);
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

SavedRun parseSavedRun(const std::string& text) {
  try {
    const Json json = Json::parse(text);
    SavedRun run{.step = count(json, "step")};
    for (auto& [name, values] : json.value("options", Json::object()).get<Flags>()) {
      if (!isSavedFlag("--" + name)) {
        refuse("it was trained with --", printable(name), ", which this program does not have");
      }
      run.flags["--" + name] = std::move(values);
    }
    if (json.contains("data")) run.data = parseMark(json.at("data"));
    return run;
  } catch (const Json::exception& error) {
    refuse("its record of the run is malformed: ", printable(error.what()));
  }
}

}  // namespace partita::runtime

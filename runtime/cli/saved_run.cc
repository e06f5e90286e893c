#include "runtime/cli/saved_run.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/support/error.h"
#include "base/support/files.h"
#include "base/support/text.h"

namespace partita::runtime {
namespace {

using Json = nlohmann::json;

const ProgramFlag* findSavedFlag(const std::string& name) {
  const ProgramFlag* flag = findFlag(Command::Train, name);
  return flag && flag->has(ProgramFlag::Saved) ? flag : nullptr;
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

std::string toJson(const SavedRun& run) {
  Json json = {{"options", Json::object()}};
  for (auto [name, values] : run.flags) {
    const ProgramFlag* flag = findSavedFlag(name);
    if (!flag) continue;
    if (flag->has(ProgramFlag::Reads)) {
      for (std::string& path : values) path = std::filesystem::absolute(path);
    }
    json["options"][name.substr(2)] = values;
  }
  if (run.data) json["data"] = toJson(*run.data);
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

SavedRun parseSavedRun(const std::string& text) {
  try {
    const Json json = Json::parse(text);
    SavedRun run{.step = count(json, "step")};
    for (auto& [name, values] : json.value("options", Json::object()).get<GivenFlags>()) {
      if (!findSavedFlag("--" + name)) {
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

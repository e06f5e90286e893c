#include "base/program/launch_list.h"

#include <nlohmann/json.hpp>

#include "base/support/error.h"
#include "base/support/json_depth.h"
#include "base/support/json_integer.h"
#include "base/support/text.h"

namespace partita {

using Json = nlohmann::ordered_json;

std::string toJson(const LaunchList& launches) {
  std::string text = "{\"stages\": [";
  for (const std::vector<ListedLaunch>& stage : launches) {
    text += &stage == launches.data() ? "[" : ", [";
    for (const ListedLaunch& launch : stage) {
      const Json entry = {{"name", launch.name},
                          {"kind", launch.kind},
                          {"turns", launch.turns},
                          {"bytes", launch.bytes},
                          {"flops", launch.flops},
                          {"roofline_seconds", launch.rooflineSeconds},
                          {"predicted_seconds", launch.predictedSeconds}};
      text += &launch == stage.data() ? "\n" : ",\n";
      text += entry.dump(-1, ' ', false, Json::error_handler_t::replace);
    }
    text += "\n]";
  }
  return text + "]}\n";
}

LaunchList parseLaunchList(std::string_view json, const std::string& file) {
  checkJsonDepth(json, file);
  LaunchList launches;
  try {
    const Json all = Json::parse(json);
    for (const Json& stage : all.at("stages")) {
      launches.emplace_back();
      for (const Json& entry : stage) {
        launches.back().push_back({entry.at("name"), entry.at("kind"), entry.at("bytes"),
                                   entry.at("flops"), entry.at("roofline_seconds"),
                                   entry.at("predicted_seconds"),
                                   jsonInteger<int64_t>(entry.at("turns"), printable(file))});
      }
    }
  } catch (const Json::exception&) {
    refuse(printable(file), ": is damaged; compile the model again");
  }
  return launches;
}

}  // namespace partita

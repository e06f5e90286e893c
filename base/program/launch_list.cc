#include "base/program/launch_list.h"

#include "base/support/json_fields.h"
#include "base/support/text.h"

namespace partita {
namespace {

struct Schema {
  template <class Launch, class Visitor>
  static void forEachField(Launch& launch, const Visitor& field) {
    field("name", launch.name);
    field("kind", launch.kind);
    field("turns", launch.turns);
    field("bytes", launch.bytes);
    field("flops", launch.flops);
    field("roofline_seconds", launch.rooflineSeconds);
    field("predicted_seconds", launch.predictedSeconds);
  }
};
using Fields = JsonFields<Schema>;

}  // namespace

std::string toJson(const LaunchList& launches) {
  std::string text = "{\"stages\": [";
  for (const std::vector<ListedLaunch>& stage : launches) {
    text += &stage == launches.data() ? "[" : ", [";
    for (const ListedLaunch& launch : stage) {
      text += &launch == stage.data() ? "\n" : ",\n";
      text += Fields::encode(launch).dump();
    }
    text += "\n]";
  }
  return text + "]}\n";
}

LaunchList parseLaunchList(std::string_view json, const std::string& file) {
  const std::string where = printable(file);
  LaunchList launches;
  Fields::read(json, where,
               [&](const auto& parsed) { Fields::decode(parsed.at("stages"), launches, where); });
  return launches;
}

}  // namespace partita

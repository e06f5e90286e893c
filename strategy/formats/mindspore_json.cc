#include <algorithm>
#include <limits>
#include <set>

#include "base/support/error.h"
#include "base/support/text.h"
#include "strategy/formats/json_text.h"
#include "strategy/formats/json_value.h"
#include "strategy/formats/mindspore.h"
#include "strategy/formats/names.h"

namespace partita::mindspore {
namespace {

constexpr const char* kStage = "current_stage";
constexpr const char* kOps = "parallel_strategy_item";
constexpr const char* kLayouts = "parallel_layout_item";
constexpr int64_t kMost = std::numeric_limits<int32_t>::max();
constexpr int64_t kMostElements = std::numeric_limits<int64_t>::max();

OpEntry readOp(const std::string& key, const JsonValue& value) {
  value.expectKeys({"stage", "parallel_strategy"});
  OpEntry op{key, value.at("stage").integer(0, kMost)};
  for (const JsonValue& tuple : value.at("parallel_strategy").items()) {
    op.tuples.push_back(tuple.integers(1, kMost));
  }
  return op;
}

LayoutEntry readLayout(const std::string& name, const JsonValue& value) {
  value.expectKeys({"dev_matrix", "tensor_map", "tensor_shape", "param_split_shape",
                    "indices_offset", "field", "opt_weight_shard_step", "opt_weight_shard_size"});
  LayoutEntry layout{.name = name,
                     .deviceMatrix = value.at("dev_matrix").integers(1, kMost),
                     .shape = value["tensor_shape"].integers(1, kMostElements),
                     .splitShape = value["param_split_shape"].integers(0, kMostElements),
                     .indicesOffset = value["indices_offset"].integers(0, kMostElements)};
  for (int64_t axis : value.at("tensor_map").integers(-1, kMost)) {
    layout.tensorMap.push_back(axis < 0 ? Shape() : Shape{axis});
  }
  const auto number = [&](const char* key) {
    return value[key] ? value[key].integer(-1, kMost) : 0;
  };
  layout.field = number("field");
  layout.shardSize = number("opt_weight_shard_size");
  layout.shardStep = number("opt_weight_shard_step");
  return layout;
}

JsonText lineOf(const LayoutEntry& layout) {
  Shape map;
  for (const Shape& axes : layout.tensorMap) map.push_back(axes.empty() ? -1 : axes[0]);
  JsonFields fields;
  fields.add("dev_matrix", layout.deviceMatrix).add("tensor_map", map);
  fields.add("tensor_shape", layout.shape).add("field", layout.field);
  fields.add("opt_weight_shard_step", layout.shardStep);
  fields.add("opt_weight_shard_size", layout.shardSize);
  if (!layout.splitShape.empty()) {
    fields.add("param_split_shape", layout.splitShape).add("indices_offset", layout.indicesOffset);
  }
  return fields.onOneLine();
}

}  // namespace

bool isJsonFile(const JsonValue& root) { return root[kStage] || root[kOps] || root[kLayouts]; }

File fromJson(const JsonValue& root) {
  File file;
  for (const auto& [key, value] : root.members()) {
    if (key == kStage) {
      file.currentStage = value.integer(0, kMost);
    } else if (key == kOps) {
      for (const auto& [name, op] : value.members()) file.ops.push_back(readOp(name, op));
    } else if (key == kLayouts) {
      for (const auto& [name, layout] : value.members()) {
        file.layouts.push_back(readLayout(name, layout));
      }
    } else if (key == "parallel_out_strategy_item" || key.ends_with("_layout_value_item")) {
      file.unread.push_back(concat("The file's ", printable(key), " is not read."));
    } else {
      root.refuseKey(key, {kStage, kOps, kLayouts});
    }
  }
  return file;
}

std::string toJson(const File& file, std::vector<std::string>& notes) {
  JsonFields ops, layouts;
  std::set<std::string_view> keys;
  std::vector<std::string> repeated, nested, shapeless;
  for (const OpEntry& op : file.ops) {
    if (keys.insert(op.key).second) {
      ops.add(op.key,
              JsonFields().add("stage", op.stage).add("parallel_strategy", op.tuples).onOneLine());
    } else {
      repeated.push_back(op.key);
    }
  }
  keys.clear();
  for (const LayoutEntry& layout : file.layouts) {
    if (std::ranges::any_of(layout.tensorMap, [](const Shape& axes) { return axes.size() > 1; })) {
      nested.push_back(layout.name);
    } else if (keys.insert(layout.name).second) {
      layouts.add(layout.name, lineOf(layout));
      if (layout.shape.size() != layout.tensorMap.size()) shapeless.push_back(layout.name);
    } else {
      repeated.push_back(layout.name);
    }
  }
  noteNames(notes, "Left out, as JSON holds a key once", repeated);
  noteNames(notes, "Layouts left out, as only the binary form splits a dimension along two axes",
            nested);
  noteNames(notes, "Written with an empty tensor_shape, as the file has none", shapeless);
  JsonFields root;
  root.add(kStage, file.currentStage).add(kOps, ops.onLines(1)).add(kLayouts, layouts.onLines(1));
  return root.onLines(0).text + "\n";
}

}  // namespace partita::mindspore

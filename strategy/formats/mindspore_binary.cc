#include <algorithm>
#include <limits>

#include "base/support/error.h"
#include "strategy/formats/mindspore.h"
#include "strategy/formats/mindspore.pb.h"

namespace partita::mindspore {
namespace {

template <class List>
Shape numbersOf(const List& list) {
  return {list.dim().begin(), list.dim().end()};
}

template <class Lists>
Shape firstOf(const Lists& lists) {
  return lists.empty() ? Shape() : numbersOf(lists[0]);
}

template <class List>
void write(const Shape& numbers, List* out) {
  for (int64_t number : numbers) out->add_dim(number);
}

std::vector<Shape> readTensorMap(const wire::ParallelLayouts& layout) {
  std::vector<Shape> map;
  if (layout.tensor_map_size() == 1) {
    for (int64_t axis : layout.tensor_map(0).dim()) map.push_back({axis});
  } else {
    // An empty map only pads a vector's, which would otherwise be read as above.
    for (const wire::TensorMap& axes : layout.tensor_map()) {
      if (axes.dim_size() > 0) map.push_back(numbersOf(axes));
    }
  }
  for (Shape& axes : map) std::erase(axes, -1);
  return map;
}

void writeTensorMap(const std::vector<Shape>& map, wire::ParallelLayouts* out) {
  const bool isFlat = std::ranges::all_of(map, [](const Shape& axes) { return axes.size() < 2; });
  wire::TensorMap* flat = isFlat ? out->add_tensor_map() : nullptr;
  for (const Shape& axes : map) {
    write(axes.empty() ? Shape{-1} : axes, isFlat ? flat : out->add_tensor_map());
  }
  if (!isFlat && map.size() == 1) out->add_tensor_map();
}

}  // namespace

// Protobuf writes the required first field first.
bool isBinaryFile(std::string_view bytes) { return bytes.starts_with('\x08'); }

File fromBinary(std::string_view bytes) {
  wire::ParallelStrategyMap message;
  const auto lacksStrategy = [](const auto& item) { return !item.has_strategy(); };
  const auto lacksLayout = [](const auto& item) { return !item.has_layout(); };
  // An ONNX model starts with the same byte, and goes on with fields that are unknown here.
  if (bytes.size() > std::numeric_limits<int>::max() ||
      !message.ParsePartialFromArray(bytes.data(), static_cast<int>(bytes.size())) ||
      !message.unknown_fields().empty() ||
      std::ranges::any_of(message.strategies(), lacksStrategy) ||
      std::ranges::any_of(message.layouts(), lacksLayout)) {
    refuse("it is no strategy file, or one of MindSpore's that is cut off or altered; ",
           "--save-strategy writes one");
  }
  File file{.currentStage = message.current_stage()};
  for (const wire::ParallelStrategyItem& item : message.strategies()) {
    OpEntry& op = file.ops.emplace_back(OpEntry{item.node_name(), item.strategy().stage()});
    for (const wire::Counts& counts : item.strategy().operands()) {
      op.tuples.push_back(numbersOf(counts));
    }
  }
  for (const wire::ParallelLayoutItem& item : message.layouts()) {
    const wire::ParallelLayouts& layout = item.layout();
    file.layouts.push_back({.name = item.param_name(),
                            .deviceMatrix = firstOf(layout.dev_matrix()),
                            .tensorMap = readTensorMap(layout),
                            .splitShape = firstOf(layout.param_split_shape()),
                            .indicesOffset = firstOf(layout.indices_offset()),
                            .field = layout.field(),
                            .shardSize = layout.opt_weight_shard_size(),
                            .shardStep = layout.opt_weight_shard_step()});
  }
  return file;
}

std::string toBinary(const File& file) {
  wire::ParallelStrategyMap message;
  message.set_current_stage(file.currentStage);
  for (const OpEntry& op : file.ops) {
    wire::ParallelStrategyItem* item = message.add_strategies();
    item->set_node_name(op.key);
    item->mutable_strategy()->set_stage(op.stage);
    for (const Shape& tuple : op.tuples) write(tuple, item->mutable_strategy()->add_operands());
  }
  for (const LayoutEntry& layout : file.layouts) {
    wire::ParallelLayoutItem* item = message.add_layouts();
    item->set_param_name(layout.name);
    wire::ParallelLayouts* out = item->mutable_layout();
    write(layout.deviceMatrix, out->add_dev_matrix());
    writeTensorMap(layout.tensorMap, out);
    write(layout.splitShape, out->add_param_split_shape());
    write(layout.indicesOffset, out->add_indices_offset());
    out->set_field(layout.field);
    out->set_opt_weight_shard_step(layout.shardStep);
    out->set_opt_weight_shard_size(layout.shardSize);
  }
  return message.SerializeAsString();
}

}  // namespace partita::mindspore

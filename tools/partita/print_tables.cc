#include <algorithm>
#include <map>

#include "base/support/error.h"
#include "base/support/text.h"
#include "strategy/formats/names.h"
#include "strategy/plan/figures.h"
#include "tools/partita/fold_layers.h"
#include "tools/partita/print.h"
#include "tools/partita/table.h"

namespace partita::cli {
namespace {

using Fold = std::vector<FoldedRow> (*)(const std::vector<LayerItem>&);

// What would print as 0.00 us is left blank.
std::string unlessZero(double seconds) { return seconds >= 5e-9 ? formatSeconds(seconds) : ""; }

void printOps(std::ostream& out, const Plan& plan, Fold fold) {
  std::vector<LayerItem> items;
  items.reserve(plan.ops.size());
  for (const PlannedOp& op : plan.ops) {
    items.push_back({op.name, op.block, concat(op.kind, toString(op.tuples), nameOf(op.source))});
  }
  std::vector<Row> rows = {{"layers", "kind", "source", "compute", "reshard", "--shard"}};
  for (const FoldedRow& row : fold(items)) {
    double seconds = 0, reshardSeconds = 0;
    for (size_t member : row.members) {
      seconds += plan.ops[member].seconds + plan.ops[member].backwardSeconds;
      reshardSeconds += plan.ops[member].reshardSeconds;
    }
    const PlannedOp& op = plan.ops[row.members[0]];
    rows.push_back({row.layers, op.kind, nameOf(op.source), unlessZero(seconds),
                    unlessZero(reshardSeconds), asPin(row.name, op.tuples)});
  }
  if (rows.size() == 1) return;
  out << "\nOps, with predicted times"
      << (rows.size() <= items.size() ? " over all of a row's layers" : "") << '\n';
  printTable(out, "lllrrl", rows);
}

std::string optimizerSlices(const PlannedTensor& parameter) {
  return parameter.isTrained ? asCounts(parameter.optimizerSlices) : "frozen";
}

// On the device that holds most of them.
int64_t bytesOfParameters(const Plan& plan, const std::vector<size_t>& indices) {
  std::vector<int64_t> byStage(plan.pipeline.stages);
  for (size_t index : indices) {
    const PlannedTensor& parameter = plan.parameters[index];
    if (parameter.stages.empty()) byStage[0] += parameter.bytes;
    for (int64_t stage : parameter.stages) byStage[stage] += parameter.bytes;
  }
  return std::ranges::max(byStage);
}

void printParameters(std::ostream& out, const Plan& plan, Fold fold) {
  auto layerOf = layersOfReaders(plan, &PlannedOp::parameters);
  std::vector<LayerItem> items;
  items.reserve(plan.parameters.size());
  for (const PlannedTensor& tensor : plan.parameters) {
    items.push_back({tensor.name, layerOf[tensor.name],
                     toString({tensor.shape, tensor.slices}) + optimizerSlices(tensor)});
  }
  std::vector<Row> rows = {{"layers", "shape", "slices", "on a device", "name"}};
  if (plan.training) rows[0].insert(rows[0].end() - 1, "optimizer");
  for (const FoldedRow& row : fold(items)) {
    const int64_t bytes = bytesOfParameters(plan, row.members);
    const PlannedTensor& tensor = plan.parameters[row.members[0]];
    rows.push_back({row.layers, toString(tensor.shape), asCounts(tensor.slices), formatBytes(bytes),
                    row.name});
    if (plan.training) rows.back().insert(rows.back().end() - 1, optimizerSlices(tensor));
  }
  if (rows.size() == 1) return;
  out << "\nParameters\n";
  printTable(out, plan.training ? "lllrll" : "lllrl", rows);
}

void printEnds(std::ostream& out, const Plan& plan, Fold fold) {
  std::vector<Row> rows = {{"", "shape", "slices", "name"}};
  const auto add = [&](const char* role, const PlannedTensor& tensor, const std::string& name) {
    rows.push_back({role, toString(tensor.shape), asCounts(tensor.slices), name});
  };
  // Generation has caches in every layer.
  auto layerOf = layersOfReaders(plan, &PlannedOp::reads);
  std::vector<LayerItem> inputs;
  inputs.reserve(plan.inputs.size());
  for (const PlannedTensor& tensor : plan.inputs) {
    inputs.push_back({tensor.name, plan.generation ? layerOf[tensor.name] : std::nullopt,
                      toString({tensor.shape, tensor.slices})});
  }
  for (const FoldedRow& row : fold(inputs)) add("input", plan.inputs[row.members[0]], row.name);
  for (const PlannedTensor& tensor : plan.outputs) add("output", tensor, tensor.name);
  out << "\nInputs and outputs"
      << (plan.training                    ? " of one microbatch's forward pass"
          : plan.pipeline.microbatches > 1 ? " of one microbatch"
                                           : "")
      << '\n';
  printTable(out, "llll", rows);
}

void printCollectives(std::ostream& out, const Plan& plan) {
  if (plan.collectives.empty()) {
    out << "\nNo collectives\n";
    return;
  }
  std::vector<Row> rows = {{"kind", "group", "size", "count", "time", "first moves"}};
  for (const PlannedCollective& collective : plan.collectives) {
    rows.push_back({nameOf(collective.kind), std::to_string(collective.groupSize),
                    formatBytes(collective.bytes), std::to_string(collective.count),
                    formatSeconds(collective.seconds), collective.first});
  }
  out << "\nCollectives in a step, with predicted times\n";
  printTable(out, "lrrrrl", rows);
}

void printStages(std::ostream& out, const Plan& plan) {
  if (plan.chunks.empty()) return;
  const std::vector<std::set<int64_t>> layers = layersOfChunks(plan);
  std::vector<Row> rows = {{"stage", "forward", "backward", "memory", "layers of each chunk"}};
  for (int64_t stage = 0; stage < plan.pipeline.stages; ++stage) {
    double forward = 0, backward = 0;
    std::string chunks;
    for (size_t chunk = stage; chunk < plan.chunks.size(); chunk += plan.pipeline.stages) {
      forward += plan.chunks[chunk].forwardSeconds;
      backward += plan.chunks[chunk].backwardSeconds;
      chunks += concat(chunks.empty() ? "[" : " [",
                       asRanges({layers[chunk].begin(), layers[chunk].end()}), "]");
    }
    rows.push_back({std::to_string(stage), unlessZero(forward), unlessZero(backward),
                    plan.stagePeakBytes.empty() ? "" : formatBytes(plan.stagePeakBytes[stage]),
                    chunks});
  }
  out << "\nStages, with one microbatch's predicted times\n";
  printTable(out, "rrrrl", rows);
}

}  // namespace

std::string counted(int64_t count, const std::string& noun) {
  return concat(count, " ", noun, count == 1 ? "" : noun.ends_with("ch") ? "es" : "s");
}

std::string asPin(const std::string& name, const Tuples& tuples) {
  return name + "=" + toString(tuples);
}

std::string asCounts(const Shape& counts) {
  const std::string nested = toString(Tuples{counts});
  return nested.substr(1, nested.find(')'));
}

std::map<std::string, std::optional<int64_t>> layersOfReaders(
    const Plan& plan, std::vector<std::string> PlannedOp::* names) {
  std::map<std::string, std::optional<int64_t>> layers;
  for (const PlannedOp& op : plan.ops) {
    for (const std::string& name : op.*names) {
      std::optional<int64_t>& layer = layers.try_emplace(name, op.block).first->second;
      if (layer != op.block) layer.reset();
    }
  }
  return layers;
}

void printTables(std::ostream& out, const Plan& plan, bool allLayers) {
  const Fold fold = allLayers ? oneRowEach : foldLayers;
  printOps(out, plan, fold);
  printParameters(out, plan, fold);
  printEnds(out, plan, fold);
  printStages(out, plan);
  printCollectives(out, plan);
}

}  // namespace partita::cli

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "base/support/error.h"
#include "base/support/text.h"
#include "strategy/formats/mindspore.h"
#include "strategy/formats/names.h"
#include "strategy/plan/mesh.h"

namespace partita::mindspore {
namespace {

constexpr size_t kMostStageDigits = 6;
constexpr std::string_view kCopyMark = " (stage ";

// "MatMul" of "MatMul_weight1"; empty for a key that is only a parameter's name.
std::string_view typeIn(std::string_view key) {
  const std::string_view type = key.substr(0, key.find('_'));
  const auto isAlphanumeric = [](unsigned char letter) { return std::isalnum(letter) != 0; };
  const bool isType = !type.empty() && type.size() + 1 < key.size() && type[0] >= 'A' &&
                      type[0] <= 'Z' && std::ranges::all_of(type, isAlphanumeric);
  return isType ? type : "";
}

std::string_view parameterIn(std::string_view key) {
  return typeIn(key).empty() ? key : key.substr(typeIn(key).size() + 1);
}

struct StagedName {
  std::optional<int64_t> stage;
  std::string name;
};

StagedName splitStage(const std::string& name) {
  const size_t dash = name.find_first_not_of("0123456789");
  if (dash == 0 || dash > kMostStageDigits || name[dash] != '-') return {std::nullopt, name};
  return {std::stoll(name), name.substr(dash + 1)};
}

void checkCounts(const Shape& counts, const std::string& owner) {
  int64_t slices = 1;
  for (int64_t count : counts) {
    if (count < 1 || count > kMaxDevices / slices) {
      refuse(printable(owner), " has the counts ", toString(counts), "; they must make from 1 to ",
             kMaxDevices, " slices");
    }
    slices *= count;
  }
}

void checkLayout(const LayoutEntry& layout) {
  checkCounts(layout.deviceMatrix, layout.name);
  std::set<int64_t> used;
  for (const Shape& axes : layout.tensorMap) {
    for (int64_t axis : axes) {
      if (axis >= 0 && axis < std::ssize(layout.deviceMatrix) && used.insert(axis).second) continue;
      refuse(printable(layout.name), " uses axis ", axis, " twice, or its device matrix ",
             toString(layout.deviceMatrix), " lacks it");
    }
  }
  if (!layout.shape.empty() && layout.shape.size() != layout.tensorMap.size()) {
    refuse(printable(layout.name), " has the shape ", toString(layout.shape), ", but a map of ",
           layout.tensorMap.size(), " dimensions");
  }
}

// Each device matrix cuts the ranks at its running products. One mesh holds the cuts that nest.
std::optional<Mesh> commonMesh(const std::vector<LayoutEntry>& layouts) {
  std::set<int64_t> cuts;
  for (const LayoutEntry& layout : layouts) {
    if (layout.deviceMatrix.empty()) continue;
    const int64_t devices = elementCount(layout.deviceMatrix);
    if (!cuts.empty() && devices != *cuts.rbegin()) return std::nullopt;
    cuts.insert(devices);
    int64_t cut = 1;
    for (int64_t size : layout.deviceMatrix) {
      cut *= size;
      const auto nests = [&](int64_t other) { return cut % other == 0 || other % cut == 0; };
      if (std::ranges::all_of(cuts, nests)) cuts.insert(cut);
    }
  }
  if (cuts.empty()) return std::nullopt;
  Mesh mesh;
  for (int64_t cut : cuts) {
    for (int64_t prime : primeFactorsOf(cut / mesh.deviceCount())) mesh.sizes.push_back(prime);
  }
  return mesh;
}

// The mesh axes that make each axis of the matrix, from its right; none if the two do not nest.
std::vector<Axes> axesOfMatrix(const Mesh& mesh, const Shape& matrix) {
  std::vector<Axes> axes(matrix.size());
  int next = 0;
  for (size_t at = 0; at < matrix.size(); ++at) {
    Axes& some = axes[matrix.size() - 1 - at];
    while (mesh.size(some) < matrix[at] && next < std::ssize(mesh.sizes)) some.push_back(next++);
    if (mesh.size(some) != matrix[at]) return {};
  }
  return axes;
}

PlannedTensor toTensor(const LayoutEntry& layout, const Mesh& mesh) {
  PlannedTensor tensor{.shape = layout.shape};
  const std::vector<Axes> matrix = axesOfMatrix(mesh, layout.deviceMatrix);
  for (const Shape& axes : layout.tensorMap) {
    int64_t& count = tensor.slices.emplace_back(1);
    for (int64_t axis : axes) count *= layout.deviceMatrix.rbegin()[axis];
    if (matrix.empty()) continue;
    Axes& split = tensor.layout.dims.emplace_back();
    for (int64_t axis : axes) split.insert(split.end(), matrix[axis].begin(), matrix[axis].end());
  }
  if (!matrix.empty()) tensor.factors = layout.shape;
  return tensor;
}

// Stages that share a weight each list it.
std::string uniqueName(const std::string& name, int64_t stage, std::set<std::string>& taken) {
  if (taken.insert(name).second) return name;
  const std::string staged = concat(name, kCopyMark, stage, ")");
  if (!taken.insert(staged).second) refuse(printable(name), " is listed over and over");
  return staged;
}

// Each of MindSpore's stages writes a file, which holds only its own ops until they are merged.
bool hasEveryStage(const File& file) {
  std::set<int64_t> stages;
  for (const OpEntry& op : file.ops) stages.insert(op.stage);
  return stages.empty() || std::ssize(stages) == stageCount(file);
}

// Whether a layer is on an earlier stage than one before it. `ops` are those of `file`.
bool isInterleaved(const File& file, const std::vector<PlannedOp>& ops) {
  std::map<int64_t, std::set<int64_t>> stagesOfLayers;
  for (size_t at = 0; at < ops.size(); ++at) {
    if (const auto layer = ops[at].block) stagesOfLayers[*layer].insert(file.ops[at].stage);
  }
  int64_t reached = 0;
  for (const auto& [layer, stages] : stagesOfLayers) {
    if (*stages.begin() < reached) return true;
    reached = *stages.rbegin();
  }
  return false;
}

void addPipeline(const File& file, Plan& plan) {
  const int64_t stages = stageCount(file);
  if (stages == 1) return;
  if (!hasEveryStage(file)) {
    plan.notes.push_back(concat("The file has only some of ", stages,
                                " pipeline stages; a plan takes its strategies for one stage."));
    return;
  }
  if (stages > kMaxDevices / plan.mesh.deviceCount()) refuse("its stages have too many devices");
  plan.pipeline.stages = stages;
  for (size_t at = 0; at < file.layouts.size(); ++at) {
    const std::optional<int64_t> stage = splitStage(file.layouts[at].name).stage;
    if (stage && *stage < stages) plan.parameters[at].stages = {*stage};
  }
  if (isInterleaved(file, plan.ops)) {
    plan.notes.emplace_back(
        "The file's layers are interleaved over its stages, and are cut anew; in a plan, "
        "--virtual-stages says that.");
    return;
  }
  // A key stands for all ops of its type that read its parameter, on whichever stage.
  std::map<std::string_view, int> uses;
  for (const OpEntry& op : file.ops) ++uses[op.key];
  for (size_t at = 0; at < file.ops.size(); ++at) {
    if (uses[file.ops[at].key] == 1) plan.ops[at].chunk = file.ops[at].stage;
  }
}

}  // namespace

void sortEntries(File& file) {
  sortByKey(file.ops, [](const OpEntry& op) {
    return std::tuple(sortKeyOf(parameterIn(op.key)), op.stage, op.key);
  });
  sortByKey(file.layouts, [](const LayoutEntry& layout) {
    const auto [stage, name] = splitStage(layout.name);
    return std::pair(sortKeyOf(name), stage);
  });
}

Plan toPlan(const File& file) {
  if (file.ops.empty() && file.layouts.empty()) {
    refuse("it holds no strategy and no layout; --save-strategy writes a file that does");
  }
  std::ranges::for_each(file.layouts, checkLayout);
  const std::optional<Mesh> mesh = commonMesh(file.layouts);
  Plan plan{.mesh = mesh.value_or(Mesh())};
  plan.knowsDevices = mesh.has_value();
  std::set<std::string> names;
  for (const OpEntry& entry : file.ops) {
    for (const Shape& tuple : entry.tuples) checkCounts(tuple, entry.key);
    PlannedOp& op = plan.ops.emplace_back();
    op.name = uniqueName(entry.key, entry.stage, names);
    op.kind = typeIn(entry.key);
    op.parameters = {std::string(parameterIn(entry.key))};
    op.block = layerIn(op.parameters[0]);
    op.tuples = entry.tuples;
    op.source = op.chosenBy = Source::Checkpoint;
    plan.blockCount = std::max(plan.blockCount, op.block.value_or(-1) + 1);
  }
  names.clear();
  for (const LayoutEntry& layout : file.layouts) {
    const auto [stage, name] = splitStage(layout.name);
    plan.parameters.push_back(toTensor(layout, plan.mesh));
    plan.parameters.back().name = uniqueName(name, stage.value_or(0), names);
  }
  plan.notes = file.unread;
  const auto isSharded = [](const LayoutEntry& layout) {
    return layout.shardSize < 0 || layout.shardSize > 1;
  };
  if (std::ranges::any_of(file.layouts, isSharded)) {
    plan.notes.emplace_back("The file shards its optimizer; in a plan, --zero says that.");
  }
  addPipeline(file, plan);
  return plan;
}

int64_t stageCount(const File& file) {
  int64_t last = 0;
  for (const OpEntry& op : file.ops) last = std::max(last, op.stage);
  return last + 1;
}

bool isLaterCopy(std::string_view name) { return name.find(kCopyMark) != name.npos; }

std::string remarkOn(const OpEntry& op) { return op.stage > 0 ? concat("stage ", op.stage) : ""; }

std::string remarkOn(const LayoutEntry& layout) {
  std::string remark;
  const auto add = [&](const std::string& part) { remark += (remark.empty() ? "" : ", ") + part; };
  if (const int64_t stage = splitStage(layout.name).stage.value_or(0)) add(concat("stage ", stage));
  if (layout.shardSize < 0) add("sharded over its copies");
  if (layout.shardSize > 1) add(concat("sharded over ", layout.shardSize, " copies"));
  if (!layout.splitShape.empty()) add("split by hand as " + toString(layout.splitShape));
  if (layout.field != 0) add(concat(layout.field, " fields"));
  return remark;
}

bool hasMoreThanPlan(const File& file) {
  const auto hasRemark = [](LayoutEntry layout) {
    layout.name.clear();
    return !remarkOn(layout).empty();
  };
  return std::ranges::any_of(file.layouts, hasRemark);
}

}  // namespace partita::mindspore

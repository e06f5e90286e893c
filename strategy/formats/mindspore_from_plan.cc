#include <algorithm>
#include <cctype>
#include <map>

#include "base/support/error.h"
#include "strategy/formats/mindspore.h"
#include "strategy/formats/names.h"
#include "strategy/formats/placement.h"

namespace partita::mindspore {
namespace {

bool isUneven(const Mesh& mesh, const Shape& sizes, const std::vector<Axes>& axes) {
  for (size_t at = 0; at < std::min(sizes.size(), axes.size()); ++at) {
    if (sizes[at] % mesh.size(axes[at]) != 0) return true;
  }
  return false;
}

// The axes of each dimension, if each rank's slice is one of equal blocks, as MindSpore's are.
std::optional<std::vector<Axes>> blockAxes(const Mesh& mesh, const PlannedTensor& tensor) {
  if (!hasAxes(tensor) || isUneven(mesh, tensor.factors, tensor.layout.dims)) return std::nullopt;
  if (tensor.factors == tensor.shape) return tensor.layout.dims;
  std::vector<Axes> dims(tensor.shape.size());
  const std::vector<size_t> dimOf = dimensionsOfFactors(tensor.shape, tensor.factors);
  int64_t before = 1;
  for (size_t at = 0; at < tensor.factors.size(); before *= tensor.factors[at++]) {
    const Axes& axes = tensor.layout.dims[at];
    if (axes.empty()) continue;
    // All that lies outside this factor in its dimension must be cut down to one element.
    const auto dim = tensor.shape.begin() + dimOf[at];
    Axes& split = dims[dimOf[at]];
    if (before != elementCount({tensor.shape.begin(), dim}) * mesh.size(split)) return std::nullopt;
    split.insert(split.end(), axes.begin(), axes.end());
    if (*dim % mesh.size(split) != 0) return std::nullopt;
  }
  return dims;
}

// Mesh axes that split one dimension in their own order, or that split none, merge into one.
LayoutEntry toEntry(const Mesh& mesh, const PlannedTensor& tensor, const std::vector<Axes>& dims) {
  constexpr int kUnused = -2, kFirst = -1;
  std::vector<int> follows(mesh.sizes.size(), kUnused);
  for (const Axes& axes : dims) {
    for (size_t at = 0; at < axes.size(); ++at) follows[axes[at]] = at > 0 ? axes[at - 1] : kFirst;
  }
  LayoutEntry entry{.name = tensor.name, .shape = tensor.shape};
  Shape matrixAxis;
  for (int axis = 0; axis < std::ssize(mesh.sizes); ++axis) {
    const bool merges = axis > 0 && (follows[axis] == axis - 1 ||
                                     (follows[axis] == kUnused && follows[axis - 1] == kUnused));
    if (!merges) entry.deviceMatrix.push_back(1);
    entry.deviceMatrix.back() *= mesh.sizes[axis];
    matrixAxis.push_back(std::ssize(entry.deviceMatrix));
  }
  if (entry.deviceMatrix.empty()) entry.deviceMatrix = {1};
  for (const Axes& axes : dims) {
    Shape& map = entry.tensorMap.emplace_back();
    for (int axis : axes) map.push_back(std::ssize(entry.deviceMatrix) - matrixAxis[axis]);
    map.erase(std::unique(map.begin(), map.end()), map.end());
  }
  return entry;
}

void addOps(const Plan& plan, File& file, std::vector<std::string>& notes) {
  std::map<std::string_view, int64_t> firstHolders;
  for (const PlannedTensor& tensor : plan.parameters) {
    if (!tensor.stages.empty()) firstHolders[tensor.name] = tensor.stages[0];
  }
  std::map<std::pair<std::string, int64_t>, Tuples> written;
  std::vector<std::string> keyless, clashing, uneven;
  for (const PlannedOp& op : plan.ops) {
    if (op.parameters.empty()) {
      keyless.push_back(op.name);
      continue;
    }
    const std::string key = (op.kind.empty() ? "" : typeOf(op.kind) + "_") + op.parameters[0];
    const int64_t stage =
        op.chunk ? plan.pipeline.stageOf(*op.chunk) : firstHolders[op.parameters[0]];
    const auto [first, isNew] = written.emplace(std::pair(key, stage), op.tuples);
    if (isNew) file.ops.push_back({key, stage, op.tuples});
    if (first->second != op.tuples) clashing.push_back(op.name);
    if (isNew && isUneven(plan.mesh, op.sizes, op.axes)) uneven.push_back(op.name);
  }
  if (file.ops.empty()) {
    refuse("no op of the plan reads a parameter, and MindSpore's format holds no other; ",
           "use --format json");
  }
  noteNames(notes, "Left out, as they read no parameter", keyless);
  noteNames(notes, "Left out, as an earlier op of their type reads the same parameter", clashing);
  noteNames(notes, "Written, though MindSpore runs no uneven split", uneven);
}

}  // namespace

File fromPlan(const Plan& plan, std::vector<std::string>& notes) {
  File file;
  addOps(plan, file, notes);
  std::vector<std::string> irregular, open;
  for (const PlannedTensor& tensor : plan.parameters) {
    if (const std::optional<std::vector<Axes>> dims = blockAxes(plan.mesh, tensor)) {
      const LayoutEntry entry = toEntry(plan.mesh, tensor, *dims);
      if (plan.pipeline.stages == 1 || tensor.stages.empty()) {
        file.layouts.push_back(entry);
        continue;
      }
      for (const int64_t stage : tensor.stages) {
        file.layouts.emplace_back(entry).name = concat(stage, '-', tensor.name);
      }
    } else {
      (hasAxes(tensor) ? irregular : open).push_back(tensor.name);
    }
  }
  noteNames(notes, "Layouts left out, as their slices are uneven or interleaved", irregular);
  noteNames(notes, "Layouts left out, as the file does not fix them", open);
  if (plan.training) notes.emplace_back("Left out: the training job and the optimizer's layouts.");
  if (plan.generation) notes.emplace_back("Left out: the generation job.");
  if (plan.pipeline.chunks() > 1) {
    notes.emplace_back("Left out: the pipeline's virtual stages and microbatches.");
  }
  return file;
}

std::string typeOf(std::string_view kind) {
  static const std::map<std::string_view, std::string_view> kTypes = {
      {"dot", "MatMul"},      {"BatchMatMul", "MatMul"},    {"slice", "StridedSlice"},
      {"TensorAdd", "Add"},   {"BiasAdd", "Add"},           {"RealDiv", "Div"},
      {"GatherV2", "Gather"}, {"SparseGatherV2", "Gather"}, {"EmbeddingLookup", "Gather"}};
  if (const auto found = kTypes.find(kind); found != kTypes.end())
    return std::string(found->second);
  std::string type;
  bool startsWord = true;
  for (const unsigned char letter : kind) {
    if (letter != '_') type += static_cast<char>(startsWord ? std::toupper(letter) : letter);
    startsWord = letter == '_';
  }
  return type;
}

}  // namespace partita::mindspore

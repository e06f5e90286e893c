#include "tools/partita/checkpoint/show.h"

#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/checkpoints/writer.h"
#include "base/support/error.h"
#include "strategy/formats/names.h"
#include "strategy/plan/plan.h"
#include "tools/partita/print.h"
#include "tools/partita/table.h"

namespace partita::checkpoint {
namespace {

using Json = nlohmann::ordered_json;

std::string pathOf(const CheckpointIndex& index, const std::string& file) {
  return generationFolder(index.generation) + "/" + file;
}

Json stepOf(const CheckpointIndex& index) {
  const Json step = Json::parse(index.state).value("step", Json());
  return step.is_number_integer() ? step : Json();
}

struct ShardContents {
  std::optional<int64_t> stage;
  std::set<int64_t> layers;  // As the tensors' names have them.
  int64_t slices = 0;
};

std::map<std::string, ShardContents> contentsOf(const CheckpointIndex& index) {
  std::map<std::string, ShardContents> shards;
  for (const SavedFile& file : index.shards) {
    ShardContents& shard = shards[file.name];
    if (const auto rank = rankOfShard(file.name))
      shard.stage = *rank / (index.devices / index.stages);
  }
  for (const SavedTensor& tensor : index.tensors) {
    const std::optional<int64_t> layer = layerIn(tensor.name);
    for (const SavedSlice& slice : tensor.slices) {
      ShardContents& shard = shards[slice.file];
      ++shard.slices;
      if (layer) shard.layers.insert(*layer);
    }
  }
  return shards;
}

// "[:, 0:4]", as NumPy would cut the factors.
std::string toString(const Box& box, const Shape& factors) {
  if (box == wholeBox(factors)) return "whole";
  std::string text;
  for (size_t dim = 0; dim < box.size(); ++dim) {
    text += dim == 0 ? "[" : ", ";
    text += box[dim].size() == factors[dim] ? ":" : concat(box[dim].begin, ':', box[dim].end);
  }
  return text + "]";
}

std::vector<cli::Row> sliceRows(const CheckpointIndex& index) {
  std::vector<cli::Row> rows = {{"Tensor", "Role", "Type", "Shape", "Factors", "Slice", "File"}};
  for (const SavedTensor& tensor : index.tensors) {
    // Each row is complete, so that grep finds all of a tensor or a file.
    cli::Row row = {tensor.name,
                    nameOf(tensor.role),
                    nameOf(tensor.type),
                    partita::toString(tensor.shape),
                    tensor.factors == tensor.shape ? "" : partita::toString(tensor.factors),
                    "empty",
                    ""};
    if (tensor.slices.empty()) rows.push_back(row);
    for (const SavedSlice& slice : tensor.slices) {
      row[5] = toString(slice.box, tensor.factors);
      row[6] = slice.file;
      rows.push_back(row);
    }
  }
  return rows;
}

}  // namespace

std::string describeDevices(const CheckpointIndex& index) {
  return cli::counted(index.devices, "device") +
         (index.stages > 1 ? concat(" in ", index.stages, " stages") : "");
}

void printListing(std::ostream& out, const CheckpointIndex& index) {
  int64_t parameters = 0, trained = 0;
  for (const SavedTensor& tensor : index.tensors) {
    if (isOfModel(tensor.role)) parameters += elementCount(tensor.shape);
    if (tensor.role == SavedRole::Parameter) trained += elementCount(tensor.shape);
  }
  const Json step = stepOf(index);
  out << (step.is_null() ? "Saved" : "Step " + step.dump() + ", saved") << " by "
      << describeDevices(index) << ": " << cli::counted(parameters, "parameter") << ", " << trained
      << " of them trained\n\n";

  std::vector<cli::Row> files = {{"File", "Size", "Stage", "Layers", "Slices"}};
  const std::map<std::string, ShardContents> contents = contentsOf(index);
  for (const SavedFile& file : index.shards) {
    const auto& [stage, layers, slices] = contents.at(file.name);
    files.push_back({pathOf(index, file.name), formatBytes(file.bytes),
                     stage && index.stages > 1 ? std::to_string(*stage) : "",
                     asRanges({layers.begin(), layers.end()}), std::to_string(slices)});
  }
  for (const SavedFile& file : index.modelFiles) {
    files.push_back(
        {pathOf(index, concat(kModelFolder, '/', file.name)), formatBytes(file.bytes), "", "", ""});
  }
  cli::printTable(out, "lrrlr", files);
  out << '\n';
  cli::printTable(out, "lllllll", sliceRows(index));
}

void printJson(std::ostream& out, const CheckpointIndex& index) {
  Json shards = Json::array(), modelFiles = Json::array(), tensors = Json::array();
  const std::map<std::string, ShardContents> contents = contentsOf(index);
  for (const SavedFile& file : index.shards) {
    const ShardContents& shard = contents.at(file.name);
    shards.push_back({{"file", pathOf(index, file.name)},
                      {"bytes", file.bytes},
                      {"stage", shard.stage ? Json(*shard.stage) : Json()},
                      {"layers", shard.layers}});
  }
  for (const SavedFile& file : index.modelFiles) {
    modelFiles.push_back(
        {{"file", pathOf(index, concat(kModelFolder, '/', file.name))}, {"bytes", file.bytes}});
  }
  for (const SavedTensor& tensor : index.tensors) {
    Json slices = Json::array();
    for (const SavedSlice& slice : tensor.slices) {
      Json box = Json::array();
      for (const Range& range : slice.box) box.push_back(Json::array({range.begin, range.end}));
      slices.push_back({{"box", box}, {"file", pathOf(index, slice.file)}, {"key", tensor.key()}});
    }
    tensors.push_back({{"name", tensor.name},
                       {"role", nameOf(tensor.role)},
                       {"shape", tensor.shape},
                       {"original_type", nameOf(tensor.originalType)},
                       {"type", nameOf(tensor.type)},
                       {"factors", tensor.factors},
                       {"slices", std::move(slices)}});
    if (tensor.isStacked) tensors.back()["stacked"] = true;
  }
  const Json shown = {{"format_version", index.formatVersion()},
                      {"step", stepOf(index)},
                      {"devices", index.devices},
                      {"stages", index.stages},
                      {"state", Json::parse(index.state)},
                      {"shards", std::move(shards)},
                      {"model_files", std::move(modelFiles)},
                      {"tensors", std::move(tensors)}};
  out << shown.dump(-1, ' ', /*ensure_ascii=*/true) << '\n';
}

}  // namespace partita::checkpoint

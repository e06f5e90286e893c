#pragma once

// A weight checkpoint's `checkpoint.json`. docs/weight-checkpoints.md describes the format.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/layout/dtype.h"
#include "base/layout/shape.h"

namespace partita {

constexpr const char* kCheckpointIndexFile = "checkpoint.json";
constexpr const char* kWeightCheckpointFormat = "partita-weights";
constexpr int64_t kNewestWeightCheckpointVersion = 2;
// In a compiled folder, and beside a checkpoint's shards: a model's configs and tokenizer files.
constexpr const char* kModelFolder = "model";
// Among those, if the model has an adapter: see base/checkpoints/adapter_record.h.
constexpr const char* kAdapterRecordFile = "partita_adapter.json";
// Each block of a slice has a checksum. It is a page, since the system never reads less.
constexpr int64_t kChecksumBlockBytes = 4096;

enum class SavedRole {
  Parameter,  // Trained; from its master, if it has one.
  Frozen,
  Unused,  // By the step that saved it.
  FirstMoment,
  SecondMoment,
  Counter,
};

const char* nameOf(SavedRole role);
constexpr bool isOfModel(SavedRole role) { return role <= SavedRole::Unused; }

struct SavedSlice {
  Box box;  // Over the tensor's factors.
  std::string file;
  int64_t offset = 0;           // Of the elements, dense and row-major.
  int64_t checksumsOffset = 0;  // Of their blocks' checksums.
  uint32_t checksum = 0;        // Of those checksums.
};

struct SavedTensor {
  std::string name;
  SavedRole role = SavedRole::Parameter;
  Shape shape;
  DType originalType = DType::F32;  // In the model's own files.
  DType type = DType::F32;
  Shape factors;
  std::vector<SavedSlice> slices;
  bool isStacked = false;  // Whether `name` is a StackedName.

  int64_t bytesOf(const Box& box) const { return elementCount(shapeOf(box)) * byteWidth(type); }
  // "first_moment/NAME": its slices' name in the shards.
  std::string key() const { return nameOf(role) + ("/" + name); }
};

// By name, with numbers in their order, and then by role.
bool isListedBefore(const SavedTensor& a, const SavedTensor& b);

struct SavedFile {
  std::string name;
  int64_t bytes = 0;
  // A shard's header, or the whole of a model's file.
  int64_t headBytes = 0;
  uint32_t headChecksum = 0;
};

struct CheckpointIndex {
  int64_t generation = 1;  // Counts the saves to this folder.
  int64_t devices = 1;
  int64_t stages = 1;        // Of the pipeline, each with as many of the devices.
  std::string state = "{}";  // The trainer's JSON object.
  std::vector<SavedFile> shards, modelFiles;
  std::vector<SavedTensor> tensors;

  // Takes in the files and slices of `part`.
  void add(CheckpointIndex part);
  // The oldest whose readers understand it. Version 2 added stacked tensors and adapters.
  int64_t formatVersion() const;
};

// The folder, within the checkpoint's, that holds all files but the index.
std::string generationFolder(int64_t generation);

std::string toJson(const CheckpointIndex& index);
// `where` starts every refusal. The index may be only one rank's part.
CheckpointIndex parseCheckpointIndex(std::string_view json, const std::string& where);
// Refuses an index whose slices do not hold each element exactly once.
void checkComplete(const CheckpointIndex& index, const std::string& where);

}  // namespace partita

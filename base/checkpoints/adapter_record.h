#pragma once

// What a program with a LoRA adapter, and each of its checkpoints, keep in place of the base model.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/layout/dtype.h"
#include "base/layout/shape.h"

namespace partita {

class CheckpointReader;

// The files of PEFT's folder.
constexpr const char* kAdapterConfigFile = "adapter_config.json";
constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";

struct AdapterTensor {
  std::string name;  // Of the parameter.
  std::string key;   // In kAdapterWeightsFile. It is a StackedName if the name is.
};

// A weight of the shape [experts, out, in] gains scale * B * A. A is [experts, rank, in].
struct LowRankUpdate {
  std::string a, b;  // Parameters.
  double scale = 1;
  int64_t experts = 1;
  bool isTransposed = false;  // The weight is [experts, in, out].
  // B is [out, rank, experts]. With a part it is [experts, n, rank], for that run of n rows.
  std::optional<int64_t> part;
};

// A tensor of the merged model that is not just the base's of its name.
struct MergedTensor {
  std::string name;
  std::string start;  // A parameter of the base or of the adapter.
  std::vector<LowRankUpdate> updates;
};

struct BaseWeight {
  std::string name;
  Shape shape;
  DType type = DType::F32;
  bool isStacked = false;
  std::vector<uint64_t> hashes;  // Of each member's stored bytes. None if it is drawn.
  // If those bytes are codes: the JSON of its NarrowWeight, and the hashes of each member's scales.
  std::string narrow;
  std::vector<uint64_t> scaleHashes;
};

struct AdapterRecord {
  std::string config;  // The text of kAdapterConfigFile.
  std::vector<AdapterTensor> tensors;
  std::vector<MergedTensor> merged;

  std::vector<BaseWeight> base;
  std::optional<uint64_t> baseSeed;      // Of --random-weights.
  std::vector<std::string> baseFolders;  // Where its values were: the model's, or a compiled one.

  std::set<std::string> baseNames() const;
};

std::string toJson(const AdapterRecord& record);
AdapterRecord parseAdapterRecord(std::string_view json);

// Nothing without an adapter.
std::optional<AdapterRecord> adapterOf(const std::filesystem::path& compiledFolder);
std::optional<AdapterRecord> adapterOf(const CheckpointReader& checkpoint);

// Refuses a checkpoint whose adapter is for another base, or has another scale. Returns the
// names of the base's weights that both know. `where` starts every refusal.
std::set<std::string> matchAdapters(const std::optional<AdapterRecord>& saved,
                                    const std::optional<AdapterRecord>& own,
                                    const std::string& where);

}  // namespace partita

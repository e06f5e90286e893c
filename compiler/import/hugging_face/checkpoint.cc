#include "compiler/import/hugging_face/checkpoint.h"

#include <algorithm>
#include <set>

#include "base/support/error.h"
#include "base/support/files.h"
#include "base/support/text.h"
#include "base/tensors/convert.h"

namespace partita::hugging_face {
namespace {

namespace fs = std::filesystem;

// A dangling link counts, so that it is refused rather than taken for a model without weights.
bool isListed(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

// The name is checked, not where it leads: the hub's cache is all links to a folder of blobs.
std::string fileNamedBy(const Config& config, const std::string& key) {
  std::string name = config.text(key, std::nullopt);
  const fs::path path = name;
  if (name.empty() || name.find('\0') != std::string::npos || path.has_root_path() ||
      std::ranges::any_of(path, [](const fs::path& part) { return part == ".."; })) {
    config.refuseField(key, "; it must name a file inside the model's folder");
  }
  return name;
}

std::optional<fs::path> findWeights(const fs::path& folder, const Config& config) {
  if (config.isSet("transformers_weights")) {
    return folder / fileNamedBy(config, "transformers_weights");
  }
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (isListed(folder / name)) return folder / name;
  }
  return std::nullopt;
}

std::string topModuleOf(const std::string& key) { return key.substr(0, key.find('.')); }

// Older releases of transformers saved these, and all releases compute them from the config.
bool isBuffer(const std::string& key) {
  constexpr const char* kEndings[] = {
      ".attn.bias",      ".attn.masked_bias",     ".inv_freq",       ".cos_cached",
      ".sin_cached",     ".position_ids",         ".token_type_ids", ".causal_mask",
      ".attention.bias", ".attention.masked_bias"};
  return std::ranges::any_of(
      kEndings, [dotted = "." + key](const char* ending) { return dotted.ends_with(ending); });
}

bool isHead(const std::string& module) {
  return module.ends_with("_head") || module == "cls" || module == "classifier" ||
         module == "score" || module == "qa_outputs" || module == "embed_out";
}

std::vector<float> readValues(const InputFile& file, const StoredTensor& tensor, int64_t start,
                              int64_t count) {
  const int64_t width = byteWidth(tensor.type);
  std::vector<std::byte> bytes(count * width);
  file.read(tensor.offset + start * width, count * width, bytes.data());
  std::vector<float> values(count);
  if (convertElements(tensor.type, bytes.data(), DType::F32, values.data(), count)) {
    refuse("the tensor ", printable(tensor.name), " holds a value that does not fit in f32");
  }
  return values;
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& folder, const Config& config, std::string baseModule)
    : baseModule_(std::move(baseModule)), quantization_(quantizationOf(config)) {
  if (isListed(folder / "adapter_config.json")) {
    refuse(printable((folder / "adapter_config.json").string()),
           ": an adapter in a model's own folder is not applied\n  move its files to another "
           "folder and give that as --adapter, or merge it into the weights");
  }
  const std::optional<fs::path> weights = findWeights(folder, config);
  if (!weights || !quantization_.unsupported.empty()) return;
  source_ = printable(weights->string());
  if (weights->extension() == ".json") {
    addShards(folder, Config::read(*weights));
  } else {
    for (const StoredTensor& tensor : listSafetensors(*weights)) add(tensor, *weights);
  }
}

void Checkpoint::addShards(const fs::path& folder, const Config& index) {
  const Config places = index.section("weight_map");
  std::set<std::string> shards;
  for (const std::string& name : places.keys()) shards.insert(fileNamedBy(places, name));
  if (shards.empty()) index.refuseField("weight_map", "; it must give each tensor's file");
  for (const std::string& shard : shards) {
    for (const StoredTensor& tensor : listSafetensors(folder / shard)) {
      if (places.text(tensor.name, shard) == shard) add(tensor, folder / shard);
    }
  }
}

void Checkpoint::add(const StoredTensor& tensor, const fs::path& file) {
  const auto [entry, isNew] = entries_.try_emplace(keyOf(tensor.name), Entry{tensor, file});
  if (!isNew) {
    refuse(source_, ": the tensors ", printable(entry->second.tensor.name), " and ",
           printable(tensor.name), " are the same parameter; keep one");
  }
}

std::string Checkpoint::keyOf(std::string name) const {
  if (name.starts_with(baseModule_ + ".")) name.erase(0, baseModule_.size() + 1);
  if (name.ends_with(".gamma")) return name.substr(0, name.rfind('.')) + ".weight";
  if (name.ends_with(".beta")) return name.substr(0, name.rfind('.')) + ".bias";
  return name;
}

const Checkpoint::Entry* Checkpoint::find(const std::string& name) const {
  const auto entry = entries_.find(keyOf(name));
  return entry == entries_.end() ? nullptr : &entry->second;
}

bool Checkpoint::hasModule(const std::string& module) const {
  const std::string start = keyOf(module + ".");
  const auto entry = entries_.lower_bound(start);
  return entry != entries_.end() && entry->first.starts_with(start);
}

std::vector<const Checkpoint::Entry*> Checkpoint::weightsOf(const std::string& module) const {
  const std::string start = keyOf(module + ".");
  std::vector<const Entry*> weights;
  for (const auto& [key, entry] : entries_) {
    if (key.starts_with(start) && !isBuffer(key)) weights.push_back(&entry);
  }
  return weights;
}

std::vector<std::string> Checkpoint::unusedWeights(const std::set<const Entry*>& used) const {
  const auto hasPrefix = [&](const Entry& entry) {
    return entry.tensor.name.starts_with(baseModule_ + ".");
  };
  std::set<std::string> prefixedModules;
  for (const auto& [key, entry] : entries_) {
    if (hasPrefix(entry)) prefixedModules.insert(topModuleOf(key));
  }
  std::vector<std::string> unused;
  for (const auto& [key, entry] : entries_) {
    const std::string module = topModuleOf(key);
    // A file with no prefix at all was saved from the bare model.
    const bool isOfBase =
        prefixedModules.empty() ? !isHead(module) : prefixedModules.contains(module);
    const bool isNestedHead = key.starts_with(module + ".lm_head.");
    if (isOfBase && module != "pooler" && !isNestedHead && !isBuffer(key) &&
        !used.contains(&entry)) {
      unused.push_back(entry.tensor.name);
    }
  }
  return unused;
}

bool holdSameValues(const Checkpoint::Entry& first, const Checkpoint::Entry& second) {
  constexpr int64_t kChunk = 1 << 18;
  if (first.tensor.shape != second.tensor.shape) return false;
  const InputFile firstFile(first.file), secondFile(second.file);
  const int64_t total = elementCount(first.tensor.shape);
  for (int64_t start = 0; start < total; start += kChunk) {
    const int64_t count = std::min(kChunk, total - start);
    if (readValues(firstFile, first.tensor, start, count) !=
        readValues(secondFile, second.tensor, start, count)) {
      return false;
    }
  }
  return true;
}

}  // namespace partita::hugging_face

#include "tools/partita/checkpoint/export.h"

#include <algorithm>
#include <cstring>
#include <iomanip>
#include <map>
#include <nlohmann/json.hpp>

#include "base/checkpoints/config.h"
#include "base/checkpoints/module_names.h"
#include "base/program/stacked_name.h"
#include "base/support/error.h"
#include "base/support/json_depth.h"
#include "base/support/text.h"
#include "base/tensors/convert.h"
#include "base/tensors/tensor_formats.h"
#include "compiler/driver/output_folder.h"
#include "compiler/driver/process.h"
#include "tools/partita/checkpoint/adapter_tensors.h"
#include "tools/partita/checkpoint/base_weights.h"

namespace partita::checkpoint {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int64_t kBufferElements = 1 << 20;
constexpr const char* kConfigFile = "config.json";

struct Weight {
  std::string name;
  DType type;
  const ModelTensor* saved;
  Shape shape = saved->shape;
  bool isTransposed = false;  // From how it is saved.
  int64_t start = 0;          // Among the saved elements, for a member of a stacked tensor.

  int64_t bytes() const { return elementCount(shape) * byteWidth(type); }
};
using Weights = std::vector<Weight>;

bool has(const Weights& weights, const std::string& name) {
  return std::ranges::count(weights, name, &Weight::name) != 0;
}

// transformers holds it in f32 whatever the model's type: rounding it sends tokens to other
// experts.
bool keepsItsType(const std::string& name) { return name.ends_with(".e_score_correction_bias"); }

void addWeightsOf(const ModelTensor& saved, std::optional<DType> wanted, Weights& weights) {
  if (keepsItsType(saved.name)) wanted.reset();
  // An integer weight that was drawn from a seed is saved as a float.
  const DType type = isFloat(saved.originalType) ? wanted.value_or(saved.type) : saved.originalType;
  if (!saved.isStacked) return weights.push_back({saved.name, type, &saved});
  const StackedName stack = StackedName::of(saved.name, saved.shape);
  int64_t start = 0;
  for (const std::string& member : stack.members()) {
    weights.push_back({member, type, &saved, stack.memberShape(), false, start});
    start += elementCount(stack.memberShape());
  }
}

// A tied output embedding is no parameter of its own, so one that is here was trained apart.
bool isUntied(const Weights& weights) {
  return has(weights, "lm_head.weight") || has(weights, "lm_head.decoder.weight") ||
         has(weights, "cls.predictions.decoder.weight") || has(weights, "embed_out.weight") ||
         has(weights, "language_model.lm_head.weight");
}

// An encoder's language head has one bias under two names. transformers fills in the decoder's
// from the head's if they are tied, and otherwise wants both.
void addTwinBiases(Weights& weights) {
  for (const std::string head : {"cls.predictions", "lm_head"}) {
    std::string from = head + ".decoder.bias", to = head + ".bias";
    if (has(weights, head + ".decoder.weight") && has(weights, to)) std::swap(from, to);
    const auto found = std::ranges::find(weights, from, &Weight::name);
    if (found != weights.end() && !has(weights, to)) {
      weights.push_back({to, found->type, found->saved});
    }
  }
}

Weights asInModule(const Weights& weights, const ModuleNames& names) {
  Weights renamed;
  for (Weight weight : weights) {
    const auto found = names.find(weight.name);
    if (found == names.end() || weight.saved->isStacked) {
      renamed.push_back(weight);
      continue;
    }
    const ModuleTensor& tensor = found->second;
    const Shape& saved = weight.saved->shape;
    weight.isTransposed = tensor.isTransposed;
    weight.shape =
        tensor.shape.value_or(tensor.isTransposed ? Shape(saved.rbegin(), saved.rend()) : saved);
    const auto isUnfit = [&](int64_t size) { return size < 1 || size > elementCount(saved); };
    if (std::ranges::any_of(weight.shape, isUnfit) ||
        elementCount(weight.shape) != elementCount(saved) ||
        (tensor.isTransposed && saved.size() != 2)) {
      refuse("the checkpoint's ", kModuleNamesFile, " does not fit ", printable(weight.name));
    }
    for (const std::string& name : tensor.names) {
      // An adapter has untied it.
      if (name != found->first && has(weights, name) && !names.contains(name)) continue;
      weight.name = name;
      renamed.push_back(weight);
    }
  }
  return renamed;
}

// The narrowest that rounds no weight.
const char* torchTypeOf(const Weights& weights) {
  std::optional<DType> common;
  for (const Weight& weight : weights) {
    if (!isFloat(weight.type) || keepsItsType(weight.name)) continue;
    const bool isAlike = common.value_or(weight.type) == weight.type;
    const bool isDouble = common == DType::F64 || weight.type == DType::F64;
    common = isAlike ? weight.type : isDouble ? DType::F64 : DType::F32;
  }
  return factsOf(common.value_or(DType::F32)).torchName;
}

std::string configFor(const Weights& weights, const std::string& saved) {
  checkJsonDepth(saved, concat("the checkpoint's ", kConfigFile));
  Json config = Json::parse(saved, nullptr, /*allow_exceptions=*/false);
  if (!config.is_object()) refuse("the checkpoint's ", kConfigFile, " is not a JSON object");
  // transformers 4 wrote the first name and 5 writes the second.
  if (config.contains("torch_dtype")) config["torch_dtype"] = torchTypeOf(weights);
  if (config.contains("dtype") || !config.contains("torch_dtype")) {
    config["dtype"] = torchTypeOf(weights);
  }
  if (isUntied(weights)) config["tie_word_embeddings"] = false;
  return config.dump(2) + "\n";
}

// Reads some whole rows of a saved matrix's transpose.
void readTransposed(const ModelTensor& saved, Range rows, std::byte* into) {
  const int64_t height = saved.shape[0], width = byteWidth(saved.type);
  const Slice columns{saved.shape, {{0, height}, rows}};
  std::vector<std::byte> band(columns.count() * width);
  saved.read(columns, {0, columns.count()}, band.data());
  for (int64_t at = 0; at < columns.count(); ++at) {
    std::memcpy(into + (at % rows.size() * height + at / rows.size()) * width, &band[at * width],
                width);
  }
}

void appendWeight(const Weight& weight, AtomicFile& file) {
  const ModelTensor& saved = *weight.saved;
  const int64_t total = elementCount(weight.shape), run = weight.isTransposed ? saved.shape[0] : 1;
  // Each band of a transpose touches all the rows, so bands are wide.
  const int64_t most = weight.isTransposed ? 16 * kBufferElements : kBufferElements;
  const int64_t capacity = std::min(total, std::max<int64_t>(most / run, 1) * run);
  std::vector<std::byte> raw(capacity * byteWidth(saved.type));
  std::vector<std::byte> converted(capacity * byteWidth(weight.type));
  for (int64_t first = 0; first < total; first += capacity) {
    throwIfStopped();
    const int64_t count = std::min(capacity, total - first);
    if (weight.isTransposed) {
      readTransposed(saved, {first / run, (first + count) / run}, raw.data());
    } else {
      saved.readRun({weight.start + first, weight.start + first + count}, raw.data());
    }
    if (const auto at =
            convertElements(saved.type, raw.data(), weight.type, converted.data(), count)) {
      refuse(printable(weight.name), " holds ", elementToString(saved.type, raw.data(), *at),
             ", which does not fit in ", nameOf(weight.type), "; export with a wider --dtype");
    }
    file.append(asText(converted).substr(0, count * byteWidth(weight.type)));
  }
}

void writeWeights(Weights weights, const fs::path& path) {
  // Wider types come first, which aligns every tensor.
  std::ranges::sort(weights, {}, [](const Weight& weight) {
    return std::tuple(-byteWidth(weight.type), weight.saved, weight.start, weight.name);
  });
  std::vector<StoredTensor> stored;
  for (const Weight& weight : weights) {
    if (weight.name == "__metadata__")
      refuse("safetensors cannot hold a weight named ", weight.name);
    stored.push_back({weight.name, weight.type, weight.shape});
  }
  AtomicFile file(path);
  file.append(layOutSafetensors(stored, {{"format", "pt"}}));
  for (const Weight& weight : weights) appendWeight(weight, file);
  file.commit();
}

std::vector<Weights> divide(const Weights& weights, int64_t largestBytes) {
  std::vector<Weights> files(1);
  int64_t bytes = 0;
  for (const Weight& weight : weights) {
    if (bytes > 0 && bytes + weight.bytes() > largestBytes) {
      files.emplace_back();
      bytes = 0;
    }
    files.back().push_back(weight);
    bytes += weight.bytes();
  }
  return files;
}

void writeShards(const std::vector<Weights>& files, int64_t bytes, const fs::path& folder) {
  std::map<std::string, std::string> places;
  for (size_t at = 0; at < files.size(); ++at) {
    const std::string name = concat("model-", std::setfill('0'), std::setw(5), at + 1, "-of-",
                                    std::setw(5), files.size(), ".safetensors");
    writeWeights(files[at], folder / name);
    for (const Weight& weight : files[at]) places[weight.name] = name;
  }
  const Json index = {{"metadata", {{"total_size", bytes}}}, {"weight_map", places}};
  writeFileAtomically(folder / "model.safetensors.index.json", index.dump(2) + "\n");
}

Weights weightsOf(const std::vector<ModelTensor>& tensors, std::optional<DType> type) {
  Weights weights;
  for (const ModelTensor& tensor : tensors) addWeightsOf(tensor, type, weights);
  return weights;
}

ExportSummary summaryOf(const Weights& weights) {
  ExportSummary summary{.tensors = std::ssize(weights)};
  for (const Weight& weight : weights) summary.bytes += weight.bytes();
  return summary;
}

// The base of an adapter may be an earlier export, which the adapter's must not replace.
void requireApartFromBase(const fs::path& folder, const AdapterRecord& record,
                          const ExportOptions& options) {
  std::vector<fs::path> bases(record.baseFolders.begin(), record.baseFolders.end());
  if (options.base) bases.push_back(*options.base);
  for (const fs::path& base : bases) {
    if (std::error_code absent; !equivalent(folder, base, absent)) continue;
    refuse("-o ", printable(folder.string()), ": holds the adapter's base; name another folder");
  }
}

void fillFolder(const fs::path& folder, const std::function<void(const fs::path& staging)>& fill) {
  const DeferredSignals deferred;
  OutputFolder output(folder, {"checkpoint export", "an earlier export"});
  fill(output.staging());
  throwIfStopped();
  output.commit({});
}

ExportSummary exportAdapter(CheckpointReader& checkpoint, const AdapterRecord& record,
                            const fs::path& folder, const ExportOptions& options) {
  const std::vector<ModelTensor> tensors = adapterTensors(checkpoint, record);
  const Weights weights = weightsOf(tensors, options.type);
  fillFolder(folder, [&](const fs::path& staging) {
    writeFileAtomically(staging / kAdapterConfigFile, record.config);
    writeWeights(weights, staging / kAdapterWeightsFile);
  });
  return summaryOf(weights);
}

ExportSummary exportWhole(const CheckpointReader& checkpoint,
                          const std::vector<ModelTensor>& tensors, const fs::path& folder,
                          const ExportOptions& options) {
  const CheckpointIndex& index = checkpoint.index();
  Weights weights = weightsOf(tensors, options.type);
  if (std::ranges::count(index.modelFiles, kConfigFile, &SavedFile::name) != 0) {
    addTwinBiases(weights);
  }
  if (const auto file = std::ranges::find(index.modelFiles, kModuleNamesFile, &SavedFile::name);
      file != index.modelFiles.end()) {
    weights = asInModule(weights, parseModuleNames(checkpoint.readModelFile(*file)));
  }
  const ExportSummary summary = summaryOf(weights);
  fillFolder(folder, [&](const fs::path& staging) {
    for (const SavedFile& file : index.modelFiles) {
      if (file.name == kModuleNamesFile || file.name == kUsedFieldsFile ||
          file.name == kAdapterRecordFile) {
        continue;
      }
      const std::string bytes = checkpoint.readModelFile(file);
      const fs::path path = staging / file.name;
      create_directories(path.parent_path());
      writeFileAtomically(path, file.name == kConfigFile ? configFor(weights, bytes) : bytes);
    }
    if (const std::vector<Weights> files = divide(weights, options.largestFileBytes);
        files.size() > 1) {
      writeShards(files, summary.bytes, staging);
    } else {
      writeWeights(weights, staging / "model.safetensors");
    }
  });
  return summary;
}

}  // namespace

ExportSummary exportModel(CheckpointReader& checkpoint, const fs::path& folder,
                          const ExportOptions& options) {
  if (options.base && !options.merges) refuse("--base is for --merge; add that, or leave it out");
  checkpoint.checkFiles();
  if (const std::optional<AdapterRecord> adapter = adapterOf(checkpoint)) {
    requireApartFromBase(folder, *adapter, options);
    if (!options.merges) return exportAdapter(checkpoint, *adapter, folder, options);
    const std::vector<ModelTensor> base = findBaseWeights(*adapter, options.base);
    return exportWhole(checkpoint, mergedTensors(checkpoint, *adapter, base), folder, options);
  }
  if (options.merges) refuse("--merge: the checkpoint has no adapter; leave it out");
  std::vector<ModelTensor> tensors;
  for (const SavedTensor& saved : checkpoint.index().tensors) {
    if (isOfModel(saved.role)) tensors.push_back(modelTensorOf(checkpoint, saved));
  }
  return exportWhole(checkpoint, tensors, folder, options);
}

}  // namespace partita::checkpoint

#include "base/program/manifest.h"

#include <array>
#include <nlohmann/json.hpp>

#include "base/support/enum_values.h"
#include "base/support/error.h"
#include "base/support/json_depth.h"
#include "base/support/json_integer.h"
#include "base/support/text.h"

namespace partita {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;
constexpr std::array kReductionNames = {"sum", "max", "min", "product"};

template <class Enum>
constexpr const auto& namesOf(Enum) {
  return kNamesOf<Enum>;
}
constexpr const auto& namesOf(Reduction) { return kReductionNames; }

// Each struct's fields are listed once, for writing and for reading.
template <class T, class Visitor>
void forEachField(T& value, const Visitor& field) {
  using Plain = std::remove_const_t<T>;
  if constexpr (std::is_same_v<Plain, PlacedTensor>) {
    field("name", value.name);
    field("shape", value.shape);
    field("file_type", value.fileType);
    field("factors", value.factors);
    field("split", value.layout.dims);
    field("partial", value.layout.partial);
    field("reduction", value.layout.reduction);
    field("type", value.type);
    field("offset", value.offset);
  } else if constexpr (std::is_same_v<Plain, ProgramInput>) {
    forEachField(value.tensor, field);
    field("fill", value.fill);
    field("neutral", value.neutral);
  } else if constexpr (std::is_same_v<Plain, ProgramOutput>) {
    forEachField(value.tensor, field);
    field("row_pitch", value.rowPitch);
  } else if constexpr (std::is_same_v<Plain, ProgramWeight>) {
    forEachField(value.tensor, field);
    field("file", value.file);
    field("rows", value.rows);
    field("row_pitch", value.rowPitch);
    field("file_offset", value.fileOffset);
    field("initializer", value.initializer);
    field("deviation", value.deviation);
    field("role", value.role);
  } else if constexpr (std::is_same_v<Plain, ProgramTraining>) {
    field("loss", value.loss);
    field("optimizer", value.optimizer);
    field("microbatches", value.microbatches);
    field("classes", value.classes);
    field("may_pad", value.mayPad);
    field("scales_loss", value.scalesLoss);
    field("untrained", value.untrained);
  } else if constexpr (std::is_same_v<Plain, ProgramGeneration>) {
    field("max_batch_tokens", value.maxBatchTokens);
    field("max_sequences", value.maxSequences);
    field("max_context", value.maxContext);
    field("cache_pages", value.cachePages);
    field("window", value.window);
    field("vocabulary", value.vocabulary);
    field("stop_ids", value.stopIds);
    field("batch_offset", value.batchOffset);
    field("logits_offset", value.logitsOffset);
    field("logits_pitch", value.logitsPitch);
    field("logits_type", value.logitsType);
  } else if constexpr (std::is_same_v<Plain, IndexCheck>) {
    field("op", value.op);
    field("inputs", value.inputs);
    field("size", value.size);
    field("offset", value.offset);
  } else if constexpr (std::is_same_v<Plain, Pipeline>) {
    field("stages", value.stages);
    field("virtual_stages", value.virtualStages);
    field("microbatches", value.microbatches);
  } else if constexpr (std::is_same_v<Plain, MessageBuffer>) {
    field("offset", value.offset);
    field("bytes", value.bytes);
    field("slots", value.slots);
    field("stride", value.stride);
  } else if constexpr (std::is_same_v<Plain, ProgramChunk>) {
    field("forward_in", value.forwardIn);
    field("forward_out", value.forwardOut);
    field("backward_in", value.backwardIn);
    field("backward_out", value.backwardOut);
  } else {
    field("mesh", value.mesh.sizes);
    field("groups", value.groups);
    field("weight_bytes", value.weightBytes);
    field("activation_bytes", value.activationBytes);
    field("batch_rows", value.batchRows);
    field("weight_seed", value.weightSeed);
    field("cuda_graphs", value.cudaGraphs);
    field("inputs", value.inputs);
    field("outputs", value.outputs);
    field("index_checks", value.indexChecks);
    field("weights", value.weights);
    field("training", value.training);
    field("generation", value.generation);
    field("pipeline", value.pipeline);
    field("chunks", value.chunks);
    field("stage_groups", value.stageGroups);
    field("stages", value.stages);
  }
}

template <class T>
Json encode(const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return value;
  } else if constexpr (std::is_enum_v<T>) {
    return namesOf(value)[static_cast<size_t>(value)];
  } else if constexpr (std::is_same_v<T, std::string>) {
    // A JSON string cannot hold other bytes, so those become a list of numbers.
    return isUtf8(value) ? Json(value) : encode(std::vector<uint8_t>(value.begin(), value.end()));
  } else if constexpr (requires { value.has_value(); }) {
    return value ? encode(*value) : Json();
  } else if constexpr (requires { value.begin(); }) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(encode(item));
    return list;
  } else {
    Json object = Json::object();
    forEachField(value, [&](const char* key, const auto& field) { object[key] = encode(field); });
    return object;
  }
}

template <class T>
void decode(const Json& json, T& value) {
  if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    value = jsonInteger<T>(json, "program.json");
  } else if constexpr (std::is_arithmetic_v<T>) {
    json.get_to(value);
  } else if constexpr (std::is_enum_v<T>) {
    const auto name = json.get<std::string>();
    const auto& names = namesOf(value);
    const auto found = std::find(names.begin(), names.end(), name);
    if (found == names.end()) refuse("program.json: unknown value ", printable(name));
    value = static_cast<T>(found - names.begin());
  } else if constexpr (std::is_same_v<T, std::string>) {
    std::vector<uint8_t> bytes;
    if (json.is_array()) decode(json, bytes);
    value = json.is_array() ? std::string(bytes.begin(), bytes.end()) : json.get<std::string>();
  } else if constexpr (requires { value.has_value(); }) {
    if (!json.is_null()) decode(json, value.emplace());
  } else if constexpr (requires { value.begin(); }) {
    for (const Json& item : json.get_ref<const Json::array_t&>()) {
      decode(item, value.emplace_back());
    }
  } else {
    forEachField(value, [&](const char* key, auto& field) { decode(json.at(key), field); });
  }
}

// One line a field, and one a tensor.
std::string manifestText(const Json& manifest, const std::string& indent) {
  std::string text;
  for (const auto& [key, json] : manifest.items()) {
    text += concat(text.empty() ? "{\n" : ",\n", indent, "  \"", key, "\": ");
    if (!json.is_array() || json.empty() || !json.front().is_object()) {
      text += json.dump();
      continue;
    }
    const std::string deeper = indent + "    ";
    for (const Json& item : json) {
      text += concat(&item == &json.front() ? "[\n" : ",\n", deeper,
                     key == "stages" ? manifestText(item, deeper) : item.dump());
    }
    text += concat('\n', indent, "  ]");
  }
  return concat(text, '\n', indent, '}');
}

}  // namespace

std::string toJson(const Manifest& manifest) {
  Json json = {{"format_version", kFormatVersion}};
  json.update(encode(manifest));
  return manifestText(json, "") + '\n';
}

Manifest parseManifest(std::string_view json) {
  checkJsonDepth(json, "program.json");
  try {
    const Json parsed = Json::parse(json);
    const int version = jsonInteger<int>(parsed.at("format_version"), "program.json");
    if (version != kFormatVersion) {
      refuse("program.json: has format version ", version, ", not ", kFormatVersion,
             "; compile the model again");
    }
    Manifest manifest;
    decode(parsed, manifest);
    return manifest;
  } catch (const Json::exception& error) {
    refuse("program.json: is malformed: ", printable(error.what()));
  }
}

}  // namespace partita

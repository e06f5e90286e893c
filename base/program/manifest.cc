#include "base/program/manifest.h"

#include <array>

#include "base/support/enum_values.h"
#include "base/support/error.h"
#include "base/support/json_fields.h"

namespace partita {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;
constexpr std::array kReductionNames = {"sum", "max", "min", "product"};

struct Schema {
  template <class Enum>
  static constexpr const auto& namesOf(Enum) {
    return kNamesOf<Enum>;
  }
  static constexpr const auto& namesOf(Reduction) { return kReductionNames; }

  template <class T, class Visitor>
  static void forEachField(T& value, const Visitor& field) {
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
      field("stacked", value.isStacked);
      field("later_members", value.laterMembers);
      field("narrow", value.narrow);
      field("held_rows", value.heldRows);
    } else if constexpr (std::is_same_v<Plain, NarrowWeight>) {
      field("columns", value.columns);
      field("inner", value.inner);
      field("rounding", value.rounding);
      field("file", value.file);
    } else if constexpr (std::is_same_v<Plain, NarrowFile>) {
      field("format", value.format);
      field("matrix_rows", value.matrixRows);
      field("block_rows", value.blockRows);
      field("block_columns", value.blockColumns);
      field("scale_type", value.scaleType);
      field("scales", value.scales);
    } else if constexpr (std::is_same_v<Plain, NarrowRows>) {
      field("format", value.format);
      field("columns", value.columns);
      field("group", value.group);
    } else if constexpr (std::is_same_v<Plain, FilePlace>) {
      field("file", value.file);
      field("offset", value.offset);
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
      field("schedule", value.schedule);
    } else if constexpr (std::is_same_v<Plain, MessagePart>) {
      field("type", value.type);
      field("offset", value.offset);
      field("bytes", value.bytes);
    } else if constexpr (std::is_same_v<Plain, ProgramChunk>) {
      field("forward_in", value.bytes[Slot::ForwardIn]);
      field("forward_out", value.bytes[Slot::ForwardOut]);
      field("backward_in", value.bytes[Slot::BackwardIn]);
      field("backward_out", value.bytes[Slot::BackwardOut]);
      field("saved", value.bytes[Slot::Saved]);
      field("kept", value.bytes[Slot::Kept]);
      field("deferred", value.bytes[Slot::Deferred]);
      field("forward_parts", value.forwardParts);
      field("backward_parts", value.backwardParts);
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
      field("slot_offset", value.slotOffset);
      field("slot_bytes", value.slotBytes);
      field("chunks", value.chunks);
      field("stage_groups", value.stageGroups);
      field("stages", value.stages);
    }
  }
};
using Fields = JsonFields<Schema>;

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
  json.update(Fields::encode(manifest));
  return manifestText(json, "") + '\n';
}

std::string toJson(const NarrowWeight& narrow) { return Fields::encode(narrow).dump(); }

NarrowWeight parseNarrowWeight(std::string_view json, std::string_view where) {
  NarrowWeight narrow;
  Fields::read(json, where, [&](const Json& parsed) { Fields::decode(parsed, narrow, where); });
  return narrow;
}

Manifest parseManifest(std::string_view json) {
  constexpr const char* kWhere = "program.json";
  Manifest manifest;
  Fields::read(json, kWhere, [&](const Json& parsed) {
    int version = 0;
    Fields::decode(parsed.at("format_version"), version, kWhere);
    if (version != kFormatVersion) {
      refuse(kWhere, ": has format version ", version, ", not ", kFormatVersion,
             "; compile the model again");
    }
    Fields::decode(parsed, manifest, kWhere);
  });
  return manifest;
}

}  // namespace partita

#pragma once

// Two models with the same parameters may still compute different things.

#include <string>
#include <string_view>
#include <vector>

namespace partita {

// In a compiled folder of an ONNX or .mlir model: a JSON object of what its graph computes,
// whatever the sizes of its inputs. A checkpoint's state has it under the key.
constexpr const char* kGraphSummaryFile = "graph.json";
constexpr const char* kGraphSummaryKey = "graph";
// The summary's one key that is no count: a checksum of the order of what the others count.
constexpr const char* kGraphOrderKey = "the order of the ops";

// Beside a Hugging Face config, in a compiled folder and in a checkpoint: a JSON object of the
// fields that the importer read, with its defaults for those that the config leaves out.
constexpr const char* kUsedFieldsFile = "partita_used_fields.json";
// Two more keys that a decoder has there.
constexpr const char* kSlidingLayersField = "the list of sliding layers (layer_types)";
constexpr const char* kUnrotatedLayersField =
    "the list of layers without rotation (no_rope_layers)";

// The texts of a config.json, and of its kUsedFieldsFile if it has one.
struct ConfigTexts {
  std::string_view config;
  std::string_view usedFields;
};

struct ModelDifferences {
  // Each as "rope_theta is 10000 there and 500000 here".
  std::vector<std::string> inMeaning;  // Of the same weights, such as another count of heads.
  std::vector<std::string> inResults;
  // The keys of other fields that differ, such as rates of dropout.
  std::vector<std::string> others;
};

// Both take the checkpoint's JSON text and then the compiled model's. A text that holds no object
// differs from nothing.
// Hugging Face configs. One that spells out a default, or is in the form of another version of
// transformers, does not differ for that.
ModelDifferences compareConfigs(const ConfigTexts& saved, const ConfigTexts& own);
ModelDifferences compareGraphs(std::string_view saved, std::string_view own);

}  // namespace partita

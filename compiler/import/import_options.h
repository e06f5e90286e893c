#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/program/generation.h"
#include "base/program/training.h"

namespace partita {

struct ImportOptions {
  // Sizes of symbolic dimensions. Importers refuse one that is missing, and one that the model
  // lacks.
  std::map<std::string, int64_t> dims;
  // Sizes to use where `dims` has none, as a loaded strategy supplies them. Unused ones are fine.
  std::map<std::string, int64_t> fallbackDims;
  // Puts a fresh classification head on a Hugging Face model.
  std::optional<int64_t> numLabels;
  // Takes an ONNX file's floating initializers of several elements as its parameters, one each.
  bool weightsAsStored = false;
  // If set, the model is imported as it is trained: with its dropout, and its weights tied.
  std::optional<TrainingJob> training;
  // If set, a decoder is imported as a generation step.
  std::optional<GenerationJob> generation;
  // Accepts a Hugging Face folder whose base model has weights that its config does not use.
  bool ignoreUnusedWeights = false;
};

}  // namespace partita

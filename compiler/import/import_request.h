#pragma once

#include "base/program/generation.h"
#include "base/program/training.h"
#include "partita/options.h"

namespace partita {

// The user's options, and the job that the model is imported for. Importers refuse a symbolic
// dimension that has no size, and a size in `dims` that the model has no use for.
struct ImportRequest : v1::ImportOptions {
  // Sizes to use where `dims` has none, as a loaded strategy supplies them. Unused ones are fine.
  std::map<std::string, int64_t> fallbackDims;
  // If set, the model is imported as it is trained: with its dropout, and its weights tied.
  std::optional<TrainingJob> training;
  // If set, a decoder is imported as a generation step.
  std::optional<v1::GenerationJob> generation;
};

}  // namespace partita

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace partita {

struct ImportOptions {
  // Sizes of symbolic dimensions. Importers refuse one that is missing, and one that the model
  // lacks.
  std::map<std::string, int64_t> dims;
  // Sizes to use where `dims` has none, as a loaded strategy supplies them. Unused ones are fine.
  std::map<std::string, int64_t> fallbackDims;
  // Puts a fresh classification head on a Hugging Face model.
  std::optional<int64_t> numLabels;
  // The model as it is trained: with its dropout, at its own rates or at `dropout`.
  bool training = false;
  std::optional<double> dropout;
};

}  // namespace partita

#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "base/checkpoints/reader.h"

namespace partita::checkpoint {

struct ExportOptions {
  std::optional<DType> type;  // For the floating weights.
  // Only a file of one tensor may hold more.
  int64_t largestFileBytes = 5'000'000'000;
  bool merges = false;                        // An adapter into its base.
  std::optional<std::filesystem::path> base;  // If that has moved.
};

struct ExportSummary {
  int64_t tensors = 0, bytes = 0;
};

// Streams the model's weights into a folder as transformers would write it, or an adapter as PEFT
// would.
ExportSummary exportModel(CheckpointReader& checkpoint, const std::filesystem::path& folder,
                          const ExportOptions& options);

}  // namespace partita::checkpoint

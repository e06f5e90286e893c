#pragma once

// A saved plan in any of its formats; docs/strategy-files.md describes them.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "strategy/formats/mindspore.h"
#include "strategy/plan/plan.h"

namespace partita {

enum class StrategyFormat { Partita, Json, MindSpore, MindSporeJson };

struct StrategyFile {
  StrategyFormat format = StrategyFormat::Partita;
  // As much as the file records. Its notes say what was set aside.
  Plan plan;
  // A MindSpore file's own entries, in the order of the plan's ops and parameters.
  std::optional<mindspore::File> mindSpore;
};

// Tells the format by content, and refuses a damaged or foreign file by `fileName`.
StrategyFile decodeStrategyFile(std::string_view bytes, std::string_view fileName);
StrategyFile readStrategyFile(const std::filesystem::path& path);

// Adds to `notes` what the format cannot express.
std::string encodeStrategyFile(const StrategyFile& file, StrategyFormat format,
                               std::vector<std::string>& notes);

}  // namespace partita

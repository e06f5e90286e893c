#pragma once

#include <optional>
#include <string>
#include <vector>

#include "strategy/formats/strategy_file.h"

namespace partita::cli {

struct StrategyArguments {
  std::string help;  // If it is not empty, there is nothing else to do.

  std::string command;
  std::string file, other;
  std::optional<std::string> name;  // Of the op to explain, or the tensor to draw.
  std::string output;
  std::optional<StrategyFormat> format;
  bool json = false;
  bool allLayers = false;
};

StrategyArguments parseStrategyArguments(const std::vector<std::string>& words);

}  // namespace partita::cli

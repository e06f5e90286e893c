#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "strategy/plan/plan.h"

namespace partita::cli {

enum class Command { Print, Plan, Compile, Verify, Run, Doctor };

struct Arguments {
  Command command = Command::Print;
  std::string text;  // The help or the version, to print.

  std::string model;
  std::string folder;
  OptionWords options;
  bool json = false;
  bool ops = false;
  bool allLayers = false;
  bool build = true;
  std::optional<std::filesystem::path> inputs;
  std::vector<std::string> programArguments;  // The compiled program's command, and its options.
};

// Takes the words after the program's name. Throws an Error.
Arguments parseArguments(const std::vector<std::string>& words);

}  // namespace partita::cli

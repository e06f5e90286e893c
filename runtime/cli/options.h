#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace partita::runtime {

// The values of each flag that was given, such as "--lr".
using Flags = std::map<std::string, std::vector<std::string>>;

enum class Command { Run, Train, Generate };

struct Options {
  Command command = Command::Run;
  bool wantsHelp = false;
  std::optional<std::filesystem::path> inputs, requests, outputs, weights, profile;
  std::optional<int64_t> benchmarkSteps;
  std::optional<int64_t> sequences, context;  // What a benchmark of `generate` decodes.
  Flags flags;
};

// The arguments after the program's name.
Options parseOptions(const std::vector<std::string>& arguments);

std::optional<std::string> valueOf(const Flags& flags, const std::string& flag);
int64_t parseCount(const std::string& flag, const std::string& text, int64_t least, int64_t most);
// Whether a resumed run takes the flag over. Those that name what is written never are.
bool isSavedFlag(std::string_view flag);

std::string_view usage(Command command);

}  // namespace partita::runtime

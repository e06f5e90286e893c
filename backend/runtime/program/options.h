#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace partita::runtime {

struct Options {
  bool wantsHelp = false;
  std::optional<std::filesystem::path> inputs, outputs;
  std::optional<int64_t> benchmarkSteps;
};

// The arguments after the program's name.
Options parseOptions(const std::vector<std::string>& arguments);

std::string_view usage();

}  // namespace partita::runtime

#pragma once

// How an exported graph's parameters go back into the module that it was exported from.

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/layout/shape.h"

namespace partita {

// Among a checkpoint's model files.
constexpr const char* kModuleNamesFile = "partita_module_names.json";

struct ModuleTensor {
  // Several if they are tied. None if the module's state does not have it.
  std::vector<std::string> names;
  bool isTransposed = false;   // The graph has the transpose of the module's matrix.
  std::optional<Shape> shape;  // In the module, if the graph has the same elements in another.

  bool operator==(const ModuleTensor&) const = default;
};

// By the graph's names. A parameter that is not listed is the same in both.
using ModuleNames = std::map<std::string, ModuleTensor>;

std::string toJson(const ModuleNames& names);
ModuleNames parseModuleNames(std::string_view json);
// Empty if the folder has none.
ModuleNames moduleNamesOf(const std::filesystem::path& compiledFolder);

}  // namespace partita

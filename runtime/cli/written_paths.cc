#include "runtime/cli/written_paths.h"

#include <fstream>

#include "base/checkpoints/output_paths.h"
#include "base/support/error.h"

namespace partita::runtime {
namespace {

namespace fs = std::filesystem;

// To `generate`, a dash is a standard stream.
std::vector<std::string> pathsOf(const Flags& flags, const std::string& flag) {
  const auto found = flags.find(flag);
  if (found == flags.end()) return {};
  std::vector<std::string> paths = found->second;
  if (flags.contains("--requests") && flag != "--profile") std::erase(paths, "-");
  // A folder in place of a file gets a better refusal when it is read.
  if (flag == "--inputs" || flag == "--requests" || flag.ends_with("data")) {
    std::error_code absent;
    std::erase_if(paths, [&](const std::string& path) { return fs::is_directory(path, absent); });
  }
  return paths;
}

// The user's own files may lie beside those that the folder lists.
void requireOutsideProgram(const std::string& flag, const fs::path& output,
                           const fs::path& folder) {
  std::ifstream list(folder / kFolderListName);
  for (std::string name; std::getline(list, name);) {
    if (name.empty() || name.find('/') != std::string::npos) continue;
    requireApart(flag, output, folder / name, "part of the compiled folder");
  }
}

}  // namespace

void checkWrittenPaths(const Flags& flags, const fs::path& compiledFolder) {
  for (const std::string flag : {"--outputs", "--profile", "--log", "--save"}) {
    for (const fs::path output : pathsOf(flags, flag)) {
      const auto avoid = [&](std::initializer_list<const char*> others, const char* what) {
        for (const char* other : others) {
          for (const std::string& path : pathsOf(flags, other)) {
            requireApart(flag, output, path, concat(what, " of ", other));
          }
        }
      };
      avoid({"--inputs", "--requests", "--data", "--eval-data"}, "a file");
      if (flag == "--profile") avoid({"--outputs"}, "also the file");
      if (flag == "--log") {
        for (const char* other : {"--save", "--resume", "--resume-if-present", "--weights"}) {
          for (const std::string& path : pathsOf(flags, other))
            requireUnreserved(flag, output, path);
        }
      }
      requireOutsideCheckpoints(flag, output);
      requireOutsideProgram(flag, output, compiledFolder);
    }
  }
}

}  // namespace partita::runtime

#include "runtime/cli/written_paths.h"

#include <fstream>

#include "base/checkpoints/output_paths.h"
#include "base/support/error.h"

namespace partita::runtime {
namespace {

namespace fs = std::filesystem;

struct FlaggedPath {
  const ProgramFlag* flag;
  fs::path path;
};

std::vector<FlaggedPath> pathsOf(Command command, const GivenFlags& flags,
                                 ProgramFlag::Trait trait) {
  std::vector<FlaggedPath> paths;
  for (const auto& [name, values] : flags) {
    const ProgramFlag* flag = findFlag(command, name);
    if (!flag->has(trait)) continue;
    for (const std::string& path : values) {
      // To `generate`, a dash is a standard stream.
      if (path == "-" && flags.contains("--requests") && name != "--profile") continue;
      // A folder in place of a file gets a better refusal when it is read.
      std::error_code absent;
      if (trait != ProgramFlag::Reads || !fs::is_directory(path, absent))
        paths.push_back({flag, path});
    }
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

void checkWrittenPaths(Command command, const GivenFlags& flags, const fs::path& compiledFolder) {
  const std::vector<FlaggedPath> outputs = pathsOf(command, flags, ProgramFlag::Writes);
  for (const auto& [written, output] : outputs) {
    const std::string flag = written->name;
    for (const auto& [other, path] : pathsOf(command, flags, ProgramFlag::Reads)) {
      requireApart(flag, output, path, concat("a file of ", other->name));
    }
    for (const auto& [other, path] : outputs) {
      if (flag != "--profile" || other == written) continue;
      requireApart(flag, output, path, concat("also the file of ", other->name));
    }
    for (const FlaggedPath& checkpoint : pathsOf(command, flags, ProgramFlag::Weights)) {
      if (flag == "--log") requireUnreserved(flag, output, checkpoint.path);
    }
    requireOutsideCheckpoints(flag, output);
    requireOutsideProgram(flag, output, compiledFolder);
  }
}

}  // namespace partita::runtime

#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/support/files.h"

namespace partita {

// A command replaces only folders of its own kind.
struct FolderKind {
  std::string command = "compile";
  std::string noun = "a compiled folder";
};

// A command's folder in the making. It takes the place of `path` on commit, and otherwise leaves no
// trace.
class OutputFolder {
 public:
  // Refuses a folder that holds anything that an earlier commit did not put there.
  explicit OutputFolder(const std::filesystem::path& path, FolderKind kind = {});

  // Whether commit would remove `file`, or the folder that it is meant for.
  bool holds(const std::filesystem::path& file) const;
  // Where to write.
  std::filesystem::path staging() const { return scratch_->path() / "new"; }
  // `later` names files that may be added, and that the next commit may then replace.
  void commit(const std::vector<std::string>& later);

 private:
  void checkReplaceable() const;
  void swapContents() const;

  FolderKind kind_;
  std::string name_;
  std::filesystem::path target_;
  std::optional<TemporaryFolder> scratch_;
};

}  // namespace partita

#include "compiler/driver/output_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

#include "base/checkpoints/output_paths.h"
#include "base/support/error.h"
#include "base/support/text.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

std::string listHeading(const FolderKind& kind) {
  return concat(kFolderListStart, kind.command, "` wrote here, and may replace.");
}

// With links resolved and no slash at the end.
fs::path resolved(const fs::path& path) {
  std::error_code error;
  const fs::path full = fs::weakly_canonical(fs::absolute(path), error);
  if (error) refuse(printable(path.string()), ": ", error.message());
  return full.has_filename() ? full : full.parent_path();
}

std::string entryName(const fs::path& entry, const fs::path& folder) {
  return printable(entry.lexically_relative(folder).string());
}

std::set<std::string> readList(const fs::path& folder, const FolderKind& kind) {
  if (!is_regular_file(folder / kFolderListName)) return {};
  const MappedFile list(folder / kFolderListName);
  if (!list.bytes().starts_with(listHeading(kind))) return {};
  return absl::StrSplit(std::string(list.bytes()), '\n');
}

// A mount point cannot be renamed, and a shell would be left in a working folder that is gone.
bool mustStayInPlace(const fs::path& folder) {
  struct statx status = {};
  statx(AT_FDCWD, folder.c_str(), 0, 0, &status);
  std::error_code ignored;
  return (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0 || equivalent(folder, ".", ignored) ||
         access(folder.parent_path().c_str(), W_OK) != 0;
}

}  // namespace

OutputFolder::OutputFolder(const fs::path& path, FolderKind kind)
    : kind_(std::move(kind)), name_("-o " + printable(path.string())), target_(resolved(path)) {
  requireOutsideCheckpoints("-o", path);
  fs::path existing = target_;
  while (!exists(fs::symlink_status(existing))) existing = existing.parent_path();
  if (!is_directory(existing))
    refuse(name_, ": ", printable(existing.string()), " is not a folder");
  if (access(existing.c_str(), R_OK | W_OK | X_OK) != 0) {
    refuse(name_, ": cannot be written: ", std::strerror(errno));
  }
  checkReplaceable();
  scratch_.emplace(existing == target_ && !mustStayInPlace(target_) ? target_.parent_path()
                                                                    : existing);
  create_directory(staging());
}

bool OutputFolder::holds(const fs::path& file) const {
  // It may be a link in the folder, or a link into it.
  return std::ranges::any_of(
      std::vector{resolved(file), resolved(fs::absolute(file).parent_path())},
      [&](const fs::path& path) {
        return std::ranges::mismatch(target_, path).in1 == target_.end();
      });
}

void OutputFolder::checkReplaceable() const {
  if (!exists(target_)) return;
  const std::set<std::string> ours = readList(target_, kind_);
  for (fs::recursive_directory_iterator entry(target_); entry != end(entry); ++entry) {
    if (scratch_ && entry->path() == scratch_->path()) {
      entry.disable_recursion_pending();
    } else if (ours.empty()) {
      refuse(name_, ": is neither empty nor ", kind_.noun, "; name another");
    } else if (!ours.contains(entryName(entry->path(), target_))) {
      refuse(name_, ": holds ", entryName(entry->path(), target_), ", which `partita ",
             kind_.command, "` did not write; move it, or name another folder");
    }
  }
}

void OutputFolder::swapContents() const {
  const fs::path old = scratch_->path() / "old";
  create_directory(old);
  std::vector<std::pair<fs::path, fs::path>> moves;
  for (const auto& [from, to] : {std::pair(target_, old), std::pair(staging(), target_)}) {
    for (const fs::path& entry : fs::directory_iterator(from)) {
      if (entry != scratch_->path()) moves.emplace_back(entry, to / entry.filename());
    }
  }
  for (size_t done = 0; done < moves.size(); ++done) {
    std::error_code error;
    rename(moves[done].first, moves[done].second, error);
    if (!error) continue;
    while (done-- > 0) rename(moves[done].second, moves[done].first);
    fail(name_, ": cannot be replaced: ", error.message());
  }
}

void OutputFolder::commit(const std::vector<std::string>& later) {
  std::set<std::string> names(later.begin(), later.end());
  names.insert(kFolderListName);
  for (const fs::path& entry : fs::recursive_directory_iterator(staging())) {
    names.insert(entryName(entry, staging()));
  }
  writeFileAtomically(staging() / kFolderListName,
                      concat(listHeading(kind_), '\n', absl::StrJoin(names, "\n"), '\n'));
  if (!exists(target_)) {
    create_directories(target_.parent_path());
    rename(staging(), target_);
    return;
  }
  // Files may have arrived during the build.
  checkReplaceable();
  permissions(staging(), status(target_).permissions());
  // Network file systems cannot exchange.
  if (scratch_->path().parent_path() == target_ ||
      renameat2(AT_FDCWD, staging().c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) != 0) {
    swapContents();
  }
}

}  // namespace partita

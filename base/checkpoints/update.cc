#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/checkpoints/output_paths.h"
#include "base/checkpoints/writer.h"
#include "base/program/manifest.h"
#include "base/support/checksum.h"
#include "base/support/error.h"
#include "base/support/files.h"
#include "base/support/text.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kAdvice = "; give a new folder, an empty one or an earlier checkpoint";

std::vector<std::string> namesIn(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  if (error) refuse(printable(folder.string()), ": cannot be read: ", error.message());
  std::ranges::sort(names);
  return names;
}

bool isNumbered(std::string_view name, std::string_view prefix, std::string_view suffix = "") {
  if (!name.starts_with(prefix)) return false;
  const size_t end = std::min(name.find_first_not_of("0123456789", prefix.size()), name.size());
  return end > prefix.size() && name.substr(end) == suffix;
}

// What AtomicFile may leave when its process is killed.
bool isPartialFile(const std::string& name) { return name.starts_with(".partial-"); }

// NFS keeps a removed file that is still open under such a name.
bool isOfFileSystem(const std::string& name) {
  return name == "lost+found" || name.starts_with(".nfs");
}

bool isGeneration(const fs::path& path) {
  std::error_code ignored;
  return isNumbered(path.filename().string(), "shards-") &&
         fs::is_directory(fs::symlink_status(path, ignored)) &&
         std::ranges::all_of(namesIn(path), [](const std::string& name) {
           return isNumbered(name, "rank-", ".safetensors") || name == kModelFolder ||
                  isPartialFile(name) || isOfFileSystem(name);
         });
}

struct Contents {
  int64_t generation = 0;  // 0 without a checkpoint.
  std::vector<std::string> leftovers, others;
};

void requireFolderPath(const fs::path& folder) {
  if (folder.empty()) refuse("a checkpoint's path is empty", kAdvice);
  std::error_code ignored;
  if (is_regular_file(folder, ignored)) refuse(printable(folder.string()), ": is a file", kAdvice);
}

// 0 without an index.
int64_t generationIn(const fs::path& folder) {
  const fs::path index = folder / kCheckpointIndexFile;
  std::error_code ignored;
  if (!exists(fs::symlink_status(index, ignored))) return 0;
  return parseCheckpointIndex(readFile(index), printable(index.string())).generation;
}

Contents examine(const fs::path& folder) {
  const std::string shown = printable(folder.string());
  std::error_code ignored;
  if (fs::symlink_status(folder, ignored).type() == fs::file_type::not_found) return {};
  Contents contents{generationIn(folder)};
  for (const std::string& name : namesIn(folder)) {
    if (name == kCheckpointIndexFile || name == kCheckpointLockFile || isOfFileSystem(name)) {
      continue;
    }
    if (contents.generation != 0 && name == generationFolder(contents.generation)) continue;
    const bool isShards = isGeneration(folder / name);
    // Only a first save has shards and no index.
    if (isShards && contents.generation == 0 && name != generationFolder(1)) {
      refuse(shown, ": has ", name, " but has lost its ", kCheckpointIndexFile);
    }
    (isShards || isPartialFile(name) ? contents.leftovers : contents.others).push_back(name);
  }
  return contents;
}

void refuseOthers(const fs::path& folder, const Contents& contents) {
  if (contents.generation != 0 || contents.others.empty()) return;
  refuse(printable(folder.string()), ": holds ", printable(contents.others[0]),
         " and is not a weight checkpoint", kAdvice);
}

// Makes the names in a folder last through a power cut.
void syncFolder(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  const int code = fsync(descriptor) == 0 ? 0 : errno;
  close(descriptor);
  if (code == 0 || code == EINVAL || code == ENOTSUP) return;
  fail(printable(folder.string()), ": writing failed: ", std::strerror(code));
}

void makeFolders(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) refuse(printable(folder.string()), ": cannot be made: ", error.message());
}

}  // namespace

bool holdsCheckpoint(const fs::path& folder, const fs::path& log) {
  requireFolderPath(folder);
  // The rest of a checkpoint's folder changes while a job saves there.
  if (generationIn(folder) != 0) return true;
  Contents contents = examine(folder);
  std::erase_if(contents.others, [&](const std::string& name) {
    // Earlier logs are moved to LOG.1 and so on.
    const bool isAside = isNumbered(name, log.filename().string() + ".");
    return !log.empty() && liesWithin(log, folder / (isAside ? log.filename() : fs::path(name)));
  });
  refuseOthers(folder, contents);
  return contents.generation != 0;
}

std::shared_ptr<CheckpointLock> lockCheckpoint(const fs::path& folder) {
  requireFolderPath(folder);
  requireOutsideCheckpoints("the folder", folder);
  return std::make_shared<CheckpointLock>(folder);
}

CheckpointUpdate::CheckpointUpdate(const fs::path& folder,
                                   const std::shared_ptr<CheckpointLock>& held)
    : folder_(folder), lock_(held && held->isHeld() ? held : lockCheckpoint(folder)) {
  const Contents contents = examine(folder_);
  // Files that appear during a run do not cost it its save.
  if (!held) refuseOthers(folder_, contents);
  current_ = contents.generation;
  if (std::ranges::count(contents.others, generationFolder(generation())) != 0) {
    refuse(printable(files().string()), ": is in the way of the next save; move it");
  }
  // These go first, since they may be what fills the disk.
  std::error_code ignored;
  for (const std::string& name : contents.leftovers) fs::remove_all(folder_ / name, ignored);
  makeFolders(files());
  obsolete_ = files();
}

CheckpointUpdate::~CheckpointUpdate() {
  std::error_code ignored;
  if (!obsolete_.empty()) fs::remove_all(obsolete_, ignored);
}

void CheckpointUpdate::addModelFile(const std::string& name, std::string_view bytes) {
  const fs::path path = files() / kModelFolder / name;
  makeFolders(path.parent_path());
  writeFileAtomically(path, bytes);
  for (fs::path part = name; !part.empty();) {
    part = part.parent_path();
    syncFolder(files() / kModelFolder / part);
  }
  modelFiles_.push_back({name, std::ssize(bytes), std::ssize(bytes), checksumOf(bytes)});
}

std::string CheckpointUpdate::commit(CheckpointIndex index) {
  const fs::path path = folder_ / kCheckpointIndexFile;
  index.generation = generation();
  index.modelFiles = modelFiles_;
  // The last checkpoint gives way only to one that can be read.
  const std::string text = toJson(index), where = printable(path.string());
  checkComplete(parseCheckpointIndex(text, where), where);
  syncFolder(files());
  syncFolder(folder_);
  writeFileAtomically(path, text);
  // Until the new index is surely on the disk, either generation may be needed.
  obsolete_.clear();
  syncFolder(folder_);
  for (const fs::path& made : lock_->madeFolders()) syncFolder(made / "..");
  const fs::path previous = folder_ / generationFolder(current_);
  if (current_ != 0 && isGeneration(previous)) obsolete_ = previous;
  return text;
}

}  // namespace partita

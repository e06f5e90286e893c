#include "base/checkpoints/lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita {

namespace fs = std::filesystem;

CheckpointLock::CheckpointLock(const fs::path& folder) : file_(folder / kCheckpointLockFile) {
  try {
    // A job that ends removes the file, perhaps after this one has opened it.
    constexpr int kMostTries = 100;
    for (int tries = 0; !isHeld(); ++tries) {
      if (tries == kMostTries) fail(printable(folder.string()), ": cannot be locked");
      acquire(folder);
    }
  } catch (...) {
    release();
    throw;
  }
}

CheckpointLock::~CheckpointLock() { release(); }

bool CheckpointLock::isHeld() const {
  struct stat opened = {}, named = {};
  return fstat(descriptor_, &opened) == 0 && stat(file_.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

void CheckpointLock::acquire(const fs::path& folder) {
  const std::string shown = printable(folder.string());
  std::error_code error;
  for (fs::path path = folder;
       !path.empty() && fs::symlink_status(path, error).type() == fs::file_type::not_found;
       path = path.parent_path()) {
    made_.push_back(path);
  }
  fs::create_directories(folder, error);
  if (error) refuse(shown, ": cannot be made: ", error.message());
  if (descriptor_ >= 0) close(descriptor_);
  descriptor_ = open(file_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0) refuse(shown, ": cannot be written: ", std::strerror(errno));
  // Some cluster file systems have no locks, and saving goes ahead there.
  if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
  close(std::exchange(descriptor_, -1));
  refuse(shown, ": another job is saving there; give each its own folder");
}

void CheckpointLock::release() noexcept {
  if (isHeld()) unlink(file_.c_str());
  if (descriptor_ >= 0) close(descriptor_);
  for (const fs::path& path : made_) rmdir(path.c_str());
}

}  // namespace partita

#pragma once

#include <filesystem>
#include <vector>

namespace partita {

// In a checkpoint's folder while it is locked. NFS shares a file's lock between hosts, but not a
// folder's.
constexpr const char* kCheckpointLockFile = ".partita-lock";

// Keeps other jobs from saving to a folder, which it makes if need be. Its end removes the folders
// that it made and that stayed empty.
class CheckpointLock {
 public:
  explicit CheckpointLock(const std::filesystem::path& folder);
  CheckpointLock(const CheckpointLock&) = delete;
  CheckpointLock& operator=(const CheckpointLock&) = delete;
  ~CheckpointLock();

  // False once the folder has been removed or moved.
  bool isHeld() const;
  // Innermost first.
  const std::vector<std::filesystem::path>& madeFolders() const { return made_; }

 private:
  void acquire(const std::filesystem::path& folder);
  void release() noexcept;

  std::filesystem::path file_;
  std::vector<std::filesystem::path> made_;
  int descriptor_ = -1;
};

}  // namespace partita

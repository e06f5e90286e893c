#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/checkpoints/lock.h"
#include "base/checkpoints/overlap.h"
#include "base/checkpoints/weight_checkpoint.h"
#include "base/support/files.h"

namespace partita {

struct SliceToSave {
  SavedTensor tensor;  // With no slices.
  Box box;             // May be empty.
  SliceSource source;  // In the tensor's saved type.
};

std::string shardName(int64_t rank);
// Nothing for a name that shardName does not give.
std::optional<int64_t> rankOfShard(const std::string& name);

// The order within every shard.
bool isStoredBefore(const SavedTensor& a, const SavedTensor& b);

// A rank's shard in `folder`, in the making. A rank with nothing to save writes no file.
class ShardWriter {
 public:
  // `slices` are in their stored order. Their sources are not used.
  ShardWriter(const std::filesystem::path& folder, int64_t rank,
              const std::vector<SliceToSave>& slices);

  // The next bytes of the slices, one slice after another.
  void append(std::string_view bytes);
  // Returns the rank's part of the index.
  CheckpointIndex commit();

 private:
  void endSlice();

  CheckpointIndex part_;
  std::optional<AtomicFile> file_;
  std::vector<size_t> pending_;      // The tensors whose slices are still to come, last first.
  int64_t done_ = 0;                 // Bytes of the current slice.
  std::vector<uint32_t> checksums_;  // Of its blocks so far.
};

// Streams a rank's slices, in any order, from their sources into its shard.
CheckpointIndex writeShard(const std::filesystem::path& folder, int64_t rank,
                           std::vector<SliceToSave> slices);

// False where there is nothing, an empty folder, or only what a killed first save left. Anything
// else that is not a checkpoint is refused.
// A run that ended before its first save may also have left `log` there.
bool holdsCheckpoint(const std::filesystem::path& folder, const std::filesystem::path& log = {});

// Refuses a file, and a path among another checkpoint's shards.
std::shared_ptr<CheckpointLock> lockCheckpoint(const std::filesystem::path& folder);

// One save to a checkpoint's folder, seen from the process that leads it. New files go into a
// folder of their own, and replacing the index is the one step that makes them the checkpoint.
// Its end removes whichever generation is not the checkpoint then, and never anything else.
class CheckpointUpdate {
 public:
  // `held` is the lock of a job that has checked the folder before. Without one, a folder that
  // holds other things and no checkpoint is refused.
  explicit CheckpointUpdate(const std::filesystem::path& folder,
                            const std::shared_ptr<CheckpointLock>& held = nullptr);
  CheckpointUpdate(const CheckpointUpdate&) = delete;
  CheckpointUpdate& operator=(const CheckpointUpdate&) = delete;
  ~CheckpointUpdate();

  bool replacesCheckpoint() const { return current_ != 0; }
  int64_t generation() const { return current_ + 1; }
  // Where the shards go.
  std::filesystem::path files() const { return folder_ / generationFolder(generation()); }
  void addModelFile(const std::string& name, std::string_view bytes);
  // `index` has all ranks' parts. Returns the text that was written.
  std::string commit(CheckpointIndex index);

 private:
  std::filesystem::path folder_;
  std::shared_ptr<CheckpointLock> lock_;
  int64_t current_ = 0;
  std::filesystem::path obsolete_;
  std::vector<SavedFile> modelFiles_;
};

}  // namespace partita

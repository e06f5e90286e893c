#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/checkpoints/overlap.h"
#include "base/checkpoints/weight_checkpoint.h"
#include "base/support/files.h"

namespace partita {

// The text of a checkpoint's index. Refuses a path that has none.
std::string readCheckpointIndex(const std::filesystem::path& folder);

// How often a reader starts again because a save has replaced what it was reading.
constexpr int kMostReadings = 100;
// Whether a save has replaced the checkpoint whose index this was.
bool wasReplaced(const std::filesystem::path& folder, std::string_view indexText);

// Reads any slice of a checkpoint's tensors. Every byte that it gives has matched its checksum.
class CheckpointReader {
 public:
  explicit CheckpointReader(const std::filesystem::path& folder)
      : CheckpointReader(folder, readCheckpointIndex(folder)) {}
  CheckpointReader(const std::filesystem::path& folder, std::string_view indexText);

  const CheckpointIndex& index() const { return index_; }
  // Null if there is none. Any role of the model's own tensors finds the others too.
  const SavedTensor* find(const std::string& name, SavedRole role) const;

  // Opens the files now, as many as may be open, so that they outlast a save that replaces them.
  void holdFiles();
  // Refuses a file that is missing, of another size, or has another head. `share` of `shares`
  // callers checks only its own.
  void checkFiles(int share = 0, int shares = 1) const;
  std::string readModelFile(const SavedFile& file) const;

  // The elements `part` of `wanted`, in the tensor's saved type. It reads only their blocks.
  void read(const SavedTensor& tensor, const Slice& wanted, Range part, std::byte* into);
  SliceSource sourceOf(const SavedTensor& tensor, const Slice& wanted);
  // Opens the shards that hold `wanted` now, so that it outlasts the checkpoint's removal.
  void keep(const SavedTensor& tensor, const Slice& wanted);
  void closeShards() { open_.clear(); }

 private:
  const InputFile& shard(const std::string& name);
  std::string readHead(const std::string& name, const SavedFile& saved) const;
  const std::vector<uint32_t>& checksumsOf(const SavedTensor& tensor, const SavedSlice& slice);
  void readBlocks(const SavedTensor& tensor, const SavedSlice& slice, Range blocks);
  [[noreturn]] void refuseDamage(const SavedTensor& tensor, const SavedSlice& slice) const;

  CheckpointIndex index_;
  std::filesystem::path files_;
  std::map<std::pair<std::string, SavedRole>, size_t> places_;
  std::map<std::string, InputFile> open_;
  // Checksums are kept for one tensor at a time.
  const SavedTensor* current_ = nullptr;
  std::map<const SavedSlice*, std::vector<uint32_t>> checksums_;
  std::string blocks_;
};

// Gives `work` one whole state of a checkpoint that a job may be saving to. If a save takes a file
// from under it, `work` runs again on the new state, so it must leave nothing behind when it
// throws.
void readOneState(const std::filesystem::path& folder,
                  const std::function<void(CheckpointReader&)>& work);

}  // namespace partita

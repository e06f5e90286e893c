#include "base/checkpoints/reader.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "base/program/manifest.h"
#include "base/support/checksum.h"
#include "base/support/error.h"
#include "base/support/text.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostOpenShards = 256;  // Well below the usual limit on descriptors.
constexpr int64_t kBlocksAtOnce = 64;

std::pair<std::string, SavedRole> placeOf(const std::string& name, SavedRole role) {
  return {name, isOfModel(role) ? SavedRole::Parameter : role};
}

std::string pathOf(const SavedFile& modelFile) { return concat(kModelFolder, "/", modelFile.name); }

}  // namespace

std::string readCheckpointIndex(const fs::path& folder) {
  const std::string name = printable(folder.string());
  std::error_code error;
  const fs::file_status status = fs::status(folder, error);
  if (error) refuse(name, ": cannot be read: ", error.message());
  if (!fs::is_directory(status)) {
    refuse(name, ": is a file, but a weight checkpoint is the folder that `train --save` writes");
  }
  if (!fs::exists(fs::symlink_status(folder / kCheckpointIndexFile, error)) &&
      error == std::errc::no_such_file_or_directory) {
    refuse(name, ": has no ", kCheckpointIndexFile,
           ", so it is not a weight checkpoint; give the folder that `train --save` wrote");
  }
  return readFile(folder / kCheckpointIndexFile);
}

bool wasReplaced(const fs::path& folder, std::string_view indexText) {
  return readCheckpointIndex(folder) != indexText;
}

CheckpointReader::CheckpointReader(const fs::path& folder, std::string_view indexText) {
  const std::string where = printable((folder / kCheckpointIndexFile).string());
  index_ = parseCheckpointIndex(indexText, where);
  checkComplete(index_, where);
  files_ = folder / generationFolder(index_.generation);
  for (size_t at = 0; at < index_.tensors.size(); ++at) {
    places_[placeOf(index_.tensors[at].name, index_.tensors[at].role)] = at;
  }
}

const SavedTensor* CheckpointReader::find(const std::string& name, SavedRole role) const {
  const auto place = places_.find(placeOf(name, role));
  return place == places_.end() ? nullptr : &index_.tensors[place->second];
}

void CheckpointReader::holdFiles() {
  for (const SavedFile& file : index_.shards) {
    if (open_.size() < kMostOpenShards) shard(file.name);
  }
  for (const SavedFile& file : index_.modelFiles) {
    if (open_.size() < kMostOpenShards) shard(pathOf(file));
  }
}

std::string CheckpointReader::readHead(const std::string& name, const SavedFile& saved) const {
  const fs::path path = files_ / name;
  std::optional<InputFile> own;
  const InputFile& file = open_.contains(name) ? open_.at(name) : own.emplace(path);
  if (file.size() != saved.bytes) {
    refuse(printable(path.string()), file.size() < saved.bytes ? ": is cut off" : ": is damaged",
           ": it has ", file.size(), " bytes, but was saved with ", saved.bytes);
  }
  std::string head(saved.headBytes, '\0');
  file.read(0, saved.headBytes, head.data());
  if (checksumOf(head) != saved.headChecksum) {
    refuse(printable(path.string()), ": is damaged, or from another checkpoint: it does not match ",
           "its checksum in ", kCheckpointIndexFile);
  }
  return head;
}

void CheckpointReader::checkFiles(int share, int shares) const {
  for (size_t at = share; at < index_.shards.size(); at += shares) {
    readHead(index_.shards[at].name, index_.shards[at]);
  }
  for (size_t at = share; at < index_.modelFiles.size(); at += shares) {
    readModelFile(index_.modelFiles[at]);
  }
}

std::string CheckpointReader::readModelFile(const SavedFile& file) const {
  const fs::path path = files_ / pathOf(file);
  if (file.headBytes != file.bytes) refuse(printable(path.string()), ": has no whole checksum");
  return readHead(pathOf(file), file);
}

const InputFile& CheckpointReader::shard(const std::string& name) {
  if (open_.size() == kMostOpenShards && !open_.contains(name)) open_.erase(--open_.end());
  return open_.try_emplace(name, files_ / name).first->second;
}

void CheckpointReader::refuseDamage(const SavedTensor& tensor, const SavedSlice& slice) const {
  refuse(printable((files_ / slice.file).string()),
         ": is damaged, or from another checkpoint: ", printable(tensor.key()),
         " does not match its checksum");
}

const std::vector<uint32_t>& CheckpointReader::checksumsOf(const SavedTensor& tensor,
                                                           const SavedSlice& slice) {
  if (std::exchange(current_, &tensor) != &tensor) checksums_.clear();
  if (const auto known = checksums_.find(&slice); known != checksums_.end()) return known->second;
  std::vector<uint32_t> checksums(ceilDiv(tensor.bytesOf(slice.box), kChecksumBlockBytes));
  const std::string_view bytes(reinterpret_cast<const char*>(checksums.data()),
                               checksums.size() * sizeof(uint32_t));
  shard(slice.file).read(slice.checksumsOffset, std::ssize(bytes), checksums.data());
  if (checksumOf(bytes) != slice.checksum) refuseDamage(tensor, slice);
  return checksums_[&slice] = std::move(checksums);
}

void CheckpointReader::readBlocks(const SavedTensor& tensor, const SavedSlice& slice,
                                  Range blocks) {
  const std::vector<uint32_t>& checksums = checksumsOf(tensor, slice);
  const int64_t begin = blocks.begin * kChecksumBlockBytes;
  const int64_t size =
      std::min(blocks.end * kChecksumBlockBytes, tensor.bytesOf(slice.box)) - begin;
  if (std::ssize(blocks_) < size) blocks_.resize(size);
  shard(slice.file).read(slice.offset + begin, size, blocks_.data());
  const std::string_view bytes(blocks_.data(), size);
  for (int64_t block = 0; block < blocks.size(); ++block) {
    if (checksumOf(bytes.substr(block * kChecksumBlockBytes, kChecksumBlockBytes)) !=
        checksums[blocks.begin + block]) {
      refuseDamage(tensor, slice);
    }
  }
}

void CheckpointReader::read(const SavedTensor& tensor, const Slice& wanted, Range part,
                            std::byte* into) {
  const int64_t width = byteWidth(tensor.type);
  for (const SavedSlice& slice : tensor.slices) {
    // Overlaps in neighbouring blocks share one read.
    std::vector<Overlap> pending;
    Range blocks;
    const auto flush = [&] {
      if (pending.empty()) return;
      readBlocks(tensor, slice, blocks);
      for (const Overlap& overlap : pending) {
        std::memcpy(into + (overlap.inWanted - part.begin) * width,
                    &blocks_[overlap.inHeld * width - blocks.begin * kChecksumBlockBytes],
                    overlap.count * width);
      }
      pending.clear();
    };
    forEachOverlap({tensor.factors, slice.box}, wanted, part, [&](const Overlap& overlap) {
      const int64_t firstBlock = overlap.inHeld * width / kChecksumBlockBytes;
      if (firstBlock > blocks.end || blocks.size() >= kBlocksAtOnce) flush();
      if (pending.empty()) blocks.begin = firstBlock;
      blocks.end = ceilDiv((overlap.inHeld + overlap.count) * width, kChecksumBlockBytes);
      pending.push_back(overlap);
    });
    flush();
  }
}

SliceSource CheckpointReader::sourceOf(const SavedTensor& tensor, const Slice& wanted) {
  return [this, &tensor, wanted](int64_t first, int64_t count, std::byte* into) {
    read(tensor, wanted, {first, first + count}, into);
  };
}

void CheckpointReader::keep(const SavedTensor& tensor, const Slice& wanted) {
  for (const SavedSlice& slice : tensor.slices) {
    if (open_.contains(slice.file)) continue;
    bool isNeeded = false;
    forEachOverlap({tensor.factors, slice.box}, wanted, {0, wanted.count()},
                   [&](const Overlap&) { isNeeded = true; });
    if (isNeeded) shard(slice.file);
  }
}

void readOneState(const fs::path& folder, const std::function<void(CheckpointReader&)>& work) {
  for (int tries = 1;; ++tries) {
    const std::string indexText = readCheckpointIndex(folder);
    try {
      CheckpointReader reader(folder, indexText);
      reader.holdFiles();
      work(reader);
      return;
    } catch (const Error&) {
      if (tries == kMostReadings || !wasReplaced(folder, indexText)) throw;
    }
  }
}

}  // namespace partita

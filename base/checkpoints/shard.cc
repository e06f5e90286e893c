#include <algorithm>
#include <charconv>
#include <iomanip>

#include "base/checkpoints/writer.h"
#include "base/program/manifest.h"
#include "base/support/checksum.h"
#include "base/support/error.h"
#include "base/tensors/tensor_formats.h"

namespace partita {
namespace {

constexpr int64_t kBufferBytes = 256 * kChecksumBlockBytes;
constexpr std::string_view kShardPrefix = "rank-";

int64_t checksumBytesOf(int64_t bytes) {
  return ceilDiv(bytes, kChecksumBlockBytes) * byteWidth(DType::U32);
}

}  // namespace

std::string shardName(int64_t rank) {
  return concat(kShardPrefix, std::setw(5), std::setfill('0'), rank, ".safetensors");
}

std::optional<int64_t> rankOfShard(const std::string& name) {
  int64_t rank = -1;
  if (name.starts_with(kShardPrefix)) {
    std::from_chars(name.data() + kShardPrefix.size(), name.data() + name.size(), rank);
  }
  return rank >= 0 && shardName(rank) == name ? std::optional(rank) : std::nullopt;
}

// Wider types come first, which aligns every slice.
bool isStoredBefore(const SavedTensor& a, const SavedTensor& b) {
  const int64_t wider = byteWidth(a.type) - byteWidth(b.type);
  return wider != 0 ? wider > 0 : isListedBefore(a, b);
}

ShardWriter::ShardWriter(const std::filesystem::path& folder, int64_t rank,
                         const std::vector<SliceToSave>& slices) {
  std::vector<StoredTensor> stored;
  int64_t checksumBytes = 0;
  for (const SliceToSave& slice : slices) {
    if (const int64_t bytes = slice.tensor.bytesOf(slice.box); bytes > 0) {
      pending_.push_back(part_.tensors.size());
      stored.push_back({slice.tensor.key(), slice.tensor.type, shapeOf(slice.box)});
      checksumBytes += checksumBytesOf(bytes);
    }
    part_.tensors.push_back(slice.tensor);
  }
  if (stored.empty()) return;
  stored.push_back({"checksums", DType::U32, {checksumBytes / byteWidth(DType::U32)}});

  const std::string name = shardName(rank), header = layOutSafetensors(stored);
  int64_t end = stored.back().offset;
  for (size_t at = 0; at < pending_.size(); ++at) {
    const SliceToSave& slice = slices[pending_[at]];
    part_.tensors[pending_[at]].slices = {{slice.box, name, stored[at].offset, end}};
    end += checksumBytesOf(slice.tensor.bytesOf(slice.box));
  }
  std::ranges::reverse(pending_);
  part_.shards = {{name, end, std::ssize(header), checksumOf(header)}};
  file_.emplace(folder / name).append(header);
}

void ShardWriter::append(std::string_view bytes) {
  for (std::string_view rest = bytes; !rest.empty();) {
    if (pending_.empty()) fail("a shard was given more than its slices hold");
    const SavedTensor& tensor = part_.tensors[pending_.back()];
    const int64_t total = tensor.bytesOf(tensor.slices[0].box);
    while (done_ < total && !rest.empty()) {
      const int64_t inBlock = done_ % kChecksumBlockBytes;
      const int64_t count =
          std::min({kChecksumBlockBytes - inBlock, total - done_, std::ssize(rest)});
      if (inBlock == 0) checksums_.push_back(0);
      checksums_.back() = checksumOf(rest.substr(0, count), checksums_.back());
      rest.remove_prefix(count);
      done_ += count;
    }
    if (done_ == total) endSlice();
  }
  if (!bytes.empty()) file_->append(bytes);
}

// Written at once, so that memory does not grow with the shard.
void ShardWriter::endSlice() {
  SavedSlice& slice = part_.tensors[pending_.back()].slices[0];
  const std::string_view bytes(reinterpret_cast<const char*>(checksums_.data()),
                               checksums_.size() * sizeof(uint32_t));
  file_->writeAt(slice.checksumsOffset, bytes);
  slice.checksum = checksumOf(bytes);
  checksums_.clear();
  done_ = 0;
  pending_.pop_back();
}

CheckpointIndex ShardWriter::commit() {
  if (!pending_.empty()) fail("a shard was given less than its slices hold");
  if (file_) file_->commit();
  return std::move(part_);
}

CheckpointIndex writeShard(const std::filesystem::path& folder, int64_t rank,
                           std::vector<SliceToSave> slices) {
  std::ranges::sort(slices, isStoredBefore, &SliceToSave::tensor);
  ShardWriter writer(folder, rank, slices);
  std::vector<std::byte> buffer(kBufferBytes);
  for (const SliceToSave& slice : slices) {
    const int64_t width = byteWidth(slice.tensor.type), total = slice.tensor.bytesOf(slice.box);
    for (int64_t done = 0; done < total; done += kBufferBytes) {
      const std::string_view bytes = asText(buffer).substr(0, total - done);
      slice.source(done / width, std::ssize(bytes) / width, buffer.data());
      writer.append(bytes);
    }
  }
  return writer.commit();
}

}  // namespace partita

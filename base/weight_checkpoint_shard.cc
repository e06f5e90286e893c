#include <algorithm>
#include <iomanip>

#include "base/error.h"
#include "base/files.h"
#include "base/manifest.h"
#include "base/tensor_formats.h"
#include "base/weight_checkpoint_writer.h"

namespace partita {
namespace {

constexpr int64_t kBufferBytes = 256 * kChecksumBlockBytes;

// Returns the checksums of its blocks, as they are stored.
std::string appendSlice(const SliceToSave& slice, std::vector<std::byte>& buffer,
                        AtomicFile& file) {
  const int64_t width = byteWidth(slice.tensor.type), total = slice.tensor.bytesOf(slice.box);
  std::string checksums;
  for (int64_t done = 0; done < total; done += kBufferBytes) {
    const std::string_view bytes = asText(buffer).substr(0, total - done);
    slice.source(done / width, std::ssize(bytes) / width, buffer.data());
    for (size_t at = 0; at < bytes.size(); at += kChecksumBlockBytes) {
      checksums += toLittleEndian(checksumOf(bytes.substr(at, kChecksumBlockBytes)), 4);
    }
    file.append(bytes);
  }
  return checksums;
}

}  // namespace

std::string shardName(int64_t rank) {
  return concat("rank-", std::setw(5), std::setfill('0'), rank, ".safetensors");
}

CheckpointIndex writeShard(const std::filesystem::path& folder, int64_t rank,
                           std::vector<SliceToSave> slices) {
  // Wider types come first, which aligns every slice.
  std::ranges::sort(slices, [](const SliceToSave& a, const SliceToSave& b) {
    const int64_t wider = byteWidth(a.tensor.type) - byteWidth(b.tensor.type);
    return wider != 0 ? wider > 0 : isListedBefore(a.tensor, b.tensor);
  });
  CheckpointIndex part;
  std::vector<StoredTensor> stored;
  int64_t blocks = 0;
  for (const SliceToSave& slice : slices) {
    part.tensors.push_back(slice.tensor);
    const int64_t bytes = slice.tensor.bytesOf(slice.box);
    if (bytes > 0) stored.push_back({slice.tensor.key(), slice.tensor.type, shapeOf(slice.box)});
    blocks += ceilDiv(bytes, kChecksumBlockBytes);
  }
  if (stored.empty()) return part;
  stored.push_back({"checksums", DType::U32, {blocks}});

  const std::string name = shardName(rank), header = layOutSafetensors(stored);
  AtomicFile file(folder / name);
  file.append(header);
  std::vector<std::byte> buffer(kBufferBytes);
  std::string checksums;
  auto place = stored.begin();
  for (size_t at = 0; at < slices.size(); ++at) {
    const std::string own = appendSlice(slices[at], buffer, file);
    if (own.empty()) continue;
    part.tensors[at].slices.push_back({slices[at].box, name, (place++)->offset,
                                       stored.back().offset + std::ssize(checksums),
                                       checksumOf(own)});
    checksums += own;
  }
  file.append(checksums);
  file.commit();
  part.shards.push_back(
      {name, stored.back().offset + std::ssize(checksums), std::ssize(header), checksumOf(header)});
  return part;
}

}  // namespace partita

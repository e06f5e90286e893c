#include "tools/partita/checkpoint/convert.h"

#include <algorithm>
#include <cstring>
#include <list>
#include <map>
#include <utility>

#include "base/checkpoints/output_paths.h"
#include "base/checkpoints/shares.h"
#include "base/checkpoints/writer.h"
#include "base/support/error.h"
#include "base/support/text.h"
#include "compiler/driver/process.h"
#include "tools/partita/checkpoint/planned_weights.h"

namespace partita::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kPartBytes = 4 << 20;
constexpr size_t kMostOpenShards = 256;  // With the reader's, well below the usual limit.

// Writes several shards side by side. Each tensor is then read once and in order, however finely
// the shards interleave its elements.
class ShardGroup {
 public:
  ShardGroup(CheckpointReader& source, fs::path folder)
      : source_(source), folder_(std::move(folder)), part_(kPartBytes), picked_(kPartBytes) {}

  bool isFull() const { return writers_.size() == kMostOpenShards; }

  void add(int64_t rank, const std::vector<Share>& shares) {
    if (shares.empty()) return;
    std::vector<SliceToSave> slices;
    for (const Share& share : shares) {
      const SavedTensor& saved = *source_.find(share.weight->tensor.name, share.role);
      slices.push_back({{saved.name,
                         saved.role,
                         saved.shape,
                         saved.originalType,
                         saved.type,
                         share.slice.factors,
                         {},
                         saved.isStacked},
                        share.slice.box});
    }
    std::ranges::sort(slices, isStoredBefore, &SliceToSave::tensor);
    ShardWriter& writer = writers_.emplace_back(folder_, rank, slices);
    for (const SliceToSave& slice : slices) {
      takers_[source_.find(slice.tensor.name, slice.tensor.role)].push_back(
          {&writer, {slice.tensor.factors, slice.box}});
    }
  }

  // Leaves the group empty.
  void write(CheckpointIndex& index) {
    for (const auto& [tensor, takers] : takers_) {
      const int64_t total = elementCount(tensor->shape);
      const int64_t capacity = kPartBytes / byteWidth(tensor->type);
      for (int64_t first = 0; first < total; first += capacity) {
        deal(*tensor, {first, std::min(first + capacity, total)}, takers);
      }
    }
    for (ShardWriter& writer : writers_) index.add(writer.commit());
    takers_.clear();
    writers_.clear();
  }

 private:
  struct Taker {
    ShardWriter* writer;
    Slice slice;
  };
  struct StoredOrder {
    bool operator()(const SavedTensor* a, const SavedTensor* b) const {
      return isStoredBefore(*a, *b);
    }
  };

  // Gives each taker what it has of the elements `part` of the whole tensor.
  void deal(const SavedTensor& tensor, Range part, const std::vector<Taker>& takers) {
    throwIfStopped();
    const Slice whole = Slice::whole(elementCount(tensor.shape));
    const int64_t width = byteWidth(tensor.type);
    bool isRead = false;
    for (const Taker& taker : takers) {
      size_t bytes = 0;
      forEachOverlap(taker.slice, whole, part, [&](const Overlap& run) {
        if (!std::exchange(isRead, true)) source_.read(tensor, whole, part, part_.data());
        std::memcpy(&picked_[bytes], &part_[(run.inWanted - part.begin) * width],
                    run.count * width);
        bytes += run.count * width;
      });
      taker.writer->append({picked_.data(), bytes});
    }
  }

  CheckpointReader& source_;
  fs::path folder_;
  std::list<ShardWriter> writers_;
  std::map<const SavedTensor*, std::vector<Taker>, StoredOrder> takers_;
  std::vector<std::byte> part_;
  std::vector<char> picked_;
};

void checkApart(const fs::path& source, int64_t generation, const fs::path& target) {
  // The source's shards may be a link to elsewhere.
  const fs::path shards = source / generationFolder(generation);
  if (liesWithin(target, source) || liesWithin(target, shards) || liesWithin(shards, target)) {
    refuse("-o ", printable(target.string()), ": overlaps ", printable(source.string()),
           ", the checkpoint to read, which is never changed; name another folder");
  }
}

CheckpointIndex convertState(CheckpointReader& reader, const fs::path& source, const Plan& plan,
                             const std::string& planName, const fs::path& target, bool overwrites) {
  checkApart(source, reader.index().generation, target);
  const Manifest job = plannedWeights(reader, printable(source.string()), plan, planName);
  reader.checkFiles();

  const DeferredSignals deferred;
  CheckpointUpdate update(target);
  if (update.replacesCheckpoint() && !overwrites) {
    refuse("-o ", printable(target.string()),
           ": holds a checkpoint; replace it with --overwrite, or name another folder");
  }
  CheckpointIndex index{
      .devices = plan.devices(), .stages = plan.pipeline.stages, .state = reader.index().state};
  for (const SavedFile& file : reader.index().modelFiles) {
    update.addModelFile(file.name, reader.readModelFile(file));
  }
  ShardGroup group(reader, update.files());
  for (int64_t rank = 0; rank < index.devices; ++rank) {
    throwIfStopped();
    group.add(rank, sharesOf(job, rank));
    if (group.isFull()) group.write(index);
  }
  group.write(index);
  throwIfStopped();
  update.commit(index);
  return index;
}

}  // namespace

CheckpointIndex convertCheckpoint(const fs::path& source, const Plan& plan,
                                  const std::string& planName, const fs::path& target,
                                  bool overwrites) {
  CheckpointIndex index;
  readOneState(source, [&](CheckpointReader& reader) {
    index = convertState(reader, source, plan, planName, target, overwrites);
  });
  return index;
}

}  // namespace partita::checkpoint

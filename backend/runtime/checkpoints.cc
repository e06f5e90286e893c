#include "backend/runtime/checkpoints.h"

#include <algorithm>
#include <optional>

#include "base/text.h"
#include "base/weight_checkpoint_match.h"
#include "base/weight_checkpoint_shares.h"
#include "base/weight_checkpoint_writer.h"

namespace partita::runtime {
namespace {

namespace fs = std::filesystem;

// Runs `work` on rank 0, and gives all ranks its result.
std::string fromRoot(const Ranks& ranks, const std::function<std::string()>& work) {
  std::string text;
  ranks.together([&] {
    if (ranks.isRoot()) text = work();
  });
  int64_t size = std::ssize(text);
  ranks.broadcast(&size, sizeof(size));
  text.resize(size);
  ranks.broadcast(text.data(), size);
  return text;
}

// Each rank's text, on rank 0.
std::vector<std::string> toRoot(const Ranks& ranks, const std::string& text) {
  int64_t size = std::ssize(text);
  if (!ranks.isRoot()) {
    ranks.send(&size, sizeof(size), 0);
    ranks.send(text.data(), size, 0);
    return {};
  }
  std::vector<std::string> texts = {text};
  for (int rank = 1; rank < ranks.count(); ++rank) {
    ranks.receive(&size, sizeof(size), rank);
    ranks.receive(texts.emplace_back(size, '\0').data(), size, rank);
  }
  return texts;
}

bool isUntrained(SavedRole role) { return role == SavedRole::Frozen || role == SavedRole::Unused; }

// Damage is to be found before the first step, not at the next save.
void readThrough(CheckpointReader& reader, const SavedTensor& tensor, const Slice& slice) {
  constexpr int64_t kAtOnce = 1 << 18;
  std::vector<std::byte> buffer(std::min(kAtOnce, slice.count()) * byteWidth(tensor.type));
  forEachPart(slice.count(), kAtOnce, [&](int64_t first, int count) {
    reader.read(tensor, slice, {first, first + count}, buffer.data());
  });
}

void copyModelFiles(const fs::path& compiledFolder, CheckpointUpdate& update) {
  const fs::path model = compiledFolder / kModelFolder;
  if (!is_directory(model)) return;
  std::set<std::string> names;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(model)) {
    if (!entry.is_directory()) names.insert(entry.path().lexically_relative(model).string());
  }
  for (const std::string& name : names) update.addModelFile(name, readFile(model / name));
}

}  // namespace

bool holdsCheckpoint(const Ranks& ranks, const fs::path& path) {
  return !fromRoot(ranks, [&] { return partita::holdsCheckpoint(path) ? "yes" : ""; }).empty();
}

std::string readCheckpointState(const Ranks& ranks, const fs::path& path) {
  return fromRoot(ranks, [&] { return CheckpointReader(path).index().state; });
}

Checkpoints::Checkpoints(const Ranks& ranks, const Manifest& manifest, fs::path compiledFolder,
                         Device& device, std::byte* arena, NoteSink note)
    : ranks_(ranks),
      manifest_(manifest),
      compiledFolder_(std::move(compiledFolder)),
      device_(device),
      arena_(arena),
      note_(std::move(note)),
      folderWeights_(compiledFolder_, manifest.weightSeed) {}

Checkpoints::~Checkpoints() = default;

void Checkpoints::resume(const fs::path& path) { load(path, /*resumes=*/true); }

void Checkpoints::loadParameters(const fs::path& path) { load(path, /*resumes=*/false); }

void Checkpoints::load(const fs::path& path, bool resumes) {
  // One reading serves all ranks, or a job that saves meanwhile could give them different steps.
  const std::string indexText = fromRoot(ranks_, [&] { return readCheckpointIndex(path); });
  std::unique_ptr<CheckpointReader> reader;
  CheckpointMatch match;
  ranks_.together([&] {
    reader = std::make_unique<CheckpointReader>(path, indexText);
    match = matchCheckpoint(*reader, manifest_, compiledFolder_, resumes, printable(path.string()));
    reader->checkFiles(ranks_.rank(), ranks_.count());
  });
  ranks_.together([&] {
    const auto place = static_cast<int>(manifest_.rankInStage(ranks_.rank()));
    for (const ProgramWeight& weight : manifest_.ofRank(ranks_.rank()).weights) {
      const Slice slice = localSlice(manifest_.mesh, weight.tensor, place);
      const SavedRole role = savedRoleOf(weight.role);
      const bool isLoaded =
          weight.role != WeightRole::Constant && (isOfModel(role) || match.hasOptimizerState);
      const SavedTensor* saved = isLoaded ? reader->find(weight.tensor.name, role) : nullptr;
      const TypedSource source = saved ? TypedSource{saved->type, reader->sourceOf(*saved, slice)}
                                       : folderWeights_.sourceOf(weight, slice);
      uploadSlice(weight, slice.count(), source, device_, arena_);
    }
    if (!manifest_.training) return;
    for (const auto& [weight, role, slice] : sharesOf(manifest_, ranks_.rank())) {
      if (role != SavedRole::Unused) continue;
      readThrough(*reader, *reader->find(weight->tensor.name, role), slice);
    }
    setOrigin(std::move(reader));
  });
  if (ranks_.isRoot() && note_) std::ranges::for_each(match.notes, note_);
}

// Open shards would keep their space when the checkpoint is replaced, so only the needed ones stay.
void Checkpoints::setOrigin(std::unique_ptr<CheckpointReader> reader) {
  reader->closeShards();
  for (const auto& [weight, role, slice] : sharesOf(manifest_, ranks_.rank())) {
    if (isUntrained(role)) reader->keep(*reader->find(weight->tensor.name, role), slice);
  }
  origin_ = std::move(reader);
}

std::vector<SliceToSave> Checkpoints::slicesToSave() {
  std::vector<SliceToSave> slices;
  const auto add = [&](const PlacedTensor& tensor, SavedRole role, const Slice& slice,
                       const TypedSource& source) {
    if (!isUtf8(tensor.name)) {
      refuse("a checkpoint cannot hold the name ", printable(tensor.name),
             ", which is not UTF-8; rename that parameter");
    }
    slices.push_back(
        {{tensor.name, role, tensor.shape, tensor.fileType, source.type, slice.factors},
         slice.box,
         source.read});
  };
  for (const auto& [weight, role, slice] : sharesOf(manifest_, ranks_.rank())) {
    const PlacedTensor& tensor = weight->tensor;
    const auto download = [this, &tensor](int64_t first, int64_t count, std::byte* into) {
      const int64_t width = byteWidth(tensor.type);
      device_.download(into, arena_ + tensor.offset + first * width, count * width);
    };
    if (!isUntrained(role)) {
      add(tensor, role, slice, {tensor.type, download});
      continue;
    }
    // The arena's copy of these may be rounded.
    const SavedTensor* saved = origin_ ? origin_->find(tensor.name, role) : nullptr;
    add(tensor, role, slice,
        saved ? TypedSource{saved->type, origin_->sourceOf(*saved, slice)}
              : folderWeights_.sourceOf(*weight, slice));
  }
  return slices;
}

void Checkpoints::checkTarget(const fs::path& path) {
  std::optional<CheckpointUpdate> update;
  const fs::path files = fromRoot(ranks_, [&] { return update.emplace(path).files().string(); });
  ranks_.together([&] {
    if (!is_directory(files)) {
      refuse(printable(path.string()), ": rank ", ranks_.rank(),
             " does not see this folder; save to a file system that all hosts share");
    }
    const AtomicFile trial(files / shardName(ranks_.rank()));
    slicesToSave();
  });
  checkedTargets_.insert(path);
}

void Checkpoints::save(const fs::path& path, const std::string& state) {
  std::optional<CheckpointUpdate> update;
  const fs::path files = fromRoot(ranks_, [&] {
    return update.emplace(path, checkedTargets_.contains(path)).files().string();
  });
  std::string part;
  ranks_.together([&] {
    part = toJson(writeShard(files, ranks_.rank(), slicesToSave()));
    if (ranks_.isRoot()) copyModelFiles(compiledFolder_, *update);
  });
  const std::vector<std::string> parts = toRoot(ranks_, part);
  const std::string indexText = fromRoot(ranks_, [&] {
    CheckpointIndex index{
        .devices = ranks_.count(), .stages = manifest_.stageCount(), .state = state};
    for (const std::string& text : parts) index.add(parseCheckpointIndex(text, "a rank's index"));
    const std::string text = update->commit(std::move(index));
    return origin_ ? text : "";
  });
  // The checkpoint that the run came from may be the one that is about to go.
  ranks_.together([&] {
    if (origin_) setOrigin(std::make_unique<CheckpointReader>(path, indexText));
  });
}

}  // namespace partita::runtime

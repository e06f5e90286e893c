#include "runtime/core/weights/checkpoints.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/checkpoints/adapter_record.h"
#include "base/checkpoints/config.h"
#include "base/checkpoints/match.h"
#include "base/checkpoints/shares.h"
#include "base/checkpoints/writer.h"
#include "base/support/checksum.h"
#include "base/support/text.h"
#include "base/tensors/convert.h"
#include "runtime/core/watchdog/storage_work.h"
#include "runtime/core/weights/save_room.h"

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

bool isReadFromArena(const Share& share) {
  return !isUntrained(share.role) || share.weight->role == WeightRole::Statistic;
}

constexpr int64_t kAtOnce = 1 << 18;

// As bits, so that NaN equals itself. Integers that no double holds stay as they are.
std::vector<std::byte> readAsDoubles(const TypedSource& source, int64_t first, int64_t count) {
  std::vector<std::byte> raw(count * byteWidth(source.type)), values(count * sizeof(double));
  source.read(first, count, raw.data());
  if (convertElements(source.type, raw.data(), DType::F64, values.data(), count)) return raw;
  return values;
}

// Reads a slice through a small buffer, and keeps none of it.
void readThrough(const TypedSource& source, const Slice& slice) {
  std::vector<std::byte> buffer(std::min(kAtOnce, slice.count()) * byteWidth(source.type));
  forEachPart(slice.count(), kAtOnce,
              [&](int64_t first, int count) { source.read(first, count, buffer.data()); });
}

// A run could not go on from a value of this size.
float limitOf(const Manifest& stage, const Share& share) {
  // The squares of a long row of such values overflow f32. A norm then gives zeros, and so the loss
  // can be finite.
  constexpr float kPastF32Norms = 0x1p52F, kPastF16 = 65520;
  if (share.role != SavedRole::Parameter) return HUGE_VALF;
  const bool isHeldInF16 = std::ranges::any_of(stage.weights, [&](const ProgramWeight& weight) {
    return weight.tensor.type == DType::F16 && weight.tensor.name == share.weight->tensor.name;
  });
  return isHeldInF16 ? kPastF16 : kPastF32Norms;
}

void forEachUnsound(const std::byte* values, int64_t count, float limit,
                    const std::function<void(float)>& visit) {
  const auto valueAt = [values](int64_t at) {
    float value = 0;
    std::memcpy(&value, values + at * sizeof(value), sizeof(value));
    return value;
  };
  // There is nearly never one, and a loop without a call becomes vector code.
  int hasAny = 0;
  for (int64_t at = 0; at < count; ++at) hasAny |= !(std::abs(valueAt(at)) < limit);
  for (int64_t at = 0; hasAny && at < count; ++at) {
    if (!(std::abs(valueAt(at)) < limit)) visit(valueAt(at));
  }
}

int64_t bytesOf(const std::vector<SavedFile>& files) {
  int64_t bytes = 0;
  for (const SavedFile& file : files) bytes += file.bytes;
  return bytes;
}

}  // namespace

bool holdsCheckpoint(const Ranks& ranks, const fs::path& path, const fs::path& log) {
  return !fromRoot(ranks, [&] { return partita::holdsCheckpoint(path, log) ? "yes" : ""; }).empty();
}

std::string readCheckpointState(const Ranks& ranks, const fs::path& path) {
  return fromRoot(ranks, [&] { return CheckpointReader(path).index().state; });
}

SaveTarget claimTarget(const Ranks& ranks, const fs::path& path, bool overwrites,
                       const fs::path& log) {
  SaveTarget target{path, overwrites};
  ranks.together([&] {
    if (!ranks.isRoot()) return;
    target.lock = lockCheckpoint(path);
    partita::holdsCheckpoint(path, log);
  });
  return target;
}

void refuseToReplace(const fs::path& checkpoint) {
  const std::string name = printable(checkpoint.string());
  refuse(name, ": holds a checkpoint that this run neither resumed from nor wrote; go on from it ",
         "with --resume ", name, ", replace it with --overwrite, or save elsewhere");
}

Checkpoints::Checkpoints(const Ranks& ranks, const Manifest& manifest, fs::path compiledFolder,
                         Device& device, std::byte* arena, NoteSink note)
    : ranks_(ranks),
      manifest_(manifest),
      compiledFolder_(std::move(compiledFolder)),
      device_(device),
      arena_(arena),
      note_(std::move(note)),
      folderWeights_(compiledFolder_, manifest.weightSeed) {
  if (!manifest.training) return;
  ranks_.together([&] {
    if (const auto adapter = adapterOf(compiledFolder_)) baseWeights_ = adapter->baseNames();
    if (!ranks_.isRoot()) return;
    const fs::path graph = compiledFolder_ / kGraphSummaryFile;
    if (exists(graph)) graphSummary_ = nlohmann::json::parse(readFile(graph)).dump();
    const fs::path model = compiledFolder_ / kModelFolder;
    if (!is_directory(model)) return;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(model)) {
      if (entry.is_directory()) continue;
      modelFiles_.try_emplace(entry.path().lexically_relative(model).string(), entry.path());
    }
  });
}

Checkpoints::~Checkpoints() = default;

void Checkpoints::resume(const fs::path& path) { load(path, /*resumes=*/true); }

void Checkpoints::loadParameters(const fs::path& path) { load(path, /*resumes=*/false); }

void Checkpoints::load(const fs::path& path, bool resumes) {
  const StorageWork loading;
  for (int tries = 1;; ++tries) {
    // One reading serves all ranks, or a job that saves meanwhile could give them different steps.
    const std::string indexText = fromRoot(ranks_, [&] { return readCheckpointIndex(path); });
    try {
      loadState(path, indexText, resumes);
      if (resumes && ranks_.isRoot()) ownIndices_[fs::canonical(path)] = checksumOf(indexText);
      return;
    } catch (const SharedError&) {
      const auto isGone = [&] { return wasReplaced(path, indexText) ? "yes" : ""; };
      if (tries == kMostReadings || fromRoot(ranks_, isGone).empty()) throw;
    }
  }
}

void Checkpoints::loadState(const fs::path& path, const std::string& indexText, bool resumes) {
  std::unique_ptr<CheckpointReader> reader;
  CheckpointMatch match;
  ranks_.together([&] {
    reader = std::make_unique<CheckpointReader>(path, indexText);
    reader->holdFiles();
    loadedState_ = reader->index().state;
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
      const SourceOfSlice ofSaved = [&](const Slice& wanted) {
        return TypedSource{saved->type, reader->sourceOf(*saved, wanted)};
      };
      uploadSlice(weight, slice, saved ? ofSaved : nullptr, folderWeights_, device_, arena_);
    }
    if (!manifest_.training) return;
    for (const auto& [weight, role, slice] : sharesOf(manifest_, ranks_.rank())) {
      const SavedTensor* saved = reader->find(weight->tensor.name, role);
      if (!saved || role != SavedRole::Unused) continue;
      // Damage is to be found before the first step, not at the next save.
      readThrough({saved->type, reader->sourceOf(*saved, slice)}, slice);
    }
    setOrigin(std::move(reader));
  });
  acceptStartingValues();
  if (ranks_.isRoot() && note_) std::ranges::for_each(match.notes, note_);
}

// Open shards would keep their space when the checkpoint is replaced, so only the needed ones stay.
void Checkpoints::setOrigin(std::unique_ptr<CheckpointReader> reader) {
  reader->closeShards();
  for (const auto& [weight, role, slice] : sharesOf(manifest_, ranks_.rank())) {
    const SavedTensor* saved = reader->find(weight->tensor.name, role);
    if (saved && isUntrained(role)) reader->keep(*saved, slice);
  }
  origin_ = std::move(reader);
}

TypedSource Checkpoints::arenaSource(const Share& share,
                                     const std::function<void(float)>& onUnsound) const {
  const PlacedTensor& tensor = share.weight->tensor;
  const float limit = limitOf(manifest_.ofRank(ranks_.rank()), share);
  const auto read = [this, weight = share.weight, held = share.slice.count(), &tensor, limit,
                     onUnsound](int64_t first, int64_t count, std::byte* into) {
    downloadSlice(*weight, held, {first, first + count}, device_, arena_, into);
    if (tensor.type == DType::F32) forEachUnsound(into, count, limit, onUnsound);
  };
  return {tensor.type, read};
}

void Checkpoints::acceptStartingValues() {
  if (!manifest_.training) return;
  unsoundAtStart_.clear();
  ranks_.together([&] {
    for (const Share& share : sharesOf(manifest_, ranks_.rank())) {
      // A new optimizer's state is all zeros.
      if (!isReadFromArena(share) || (!origin_ && !isOfModel(share.role))) continue;
      int64_t& count = unsoundAtStart_[{share.weight->tensor.name, share.role}];
      readThrough(arenaSource(share, [&](float) { ++count; }), share.slice);
    }
  });
}

// The arena's copy of these may be rounded.
TypedSource Checkpoints::untrainedSource(const Share& share) {
  const std::string& name = share.weight->tensor.name;
  if (const auto written = written_.find(name); written != written_.end()) {
    if (!written->second) return arenaSource(share, [](float) {});
    const HostTensor& own = *written->second;
    return {own.type, [&own](int64_t first, int64_t count, std::byte* into) {
              const int64_t width = byteWidth(own.type);
              std::copy_n(own.bytes.begin() + first * width, count * width, into);
            }};
  }
  const SavedTensor* saved = origin_ ? origin_->find(name, share.role) : nullptr;
  return saved ? TypedSource{saved->type, origin_->sourceOf(*saved, share.slice)}
               : folderWeights_.sourceOf(*share.weight, share.slice);
}

// A checkpoint names the base that was compiled, so it could not restore another.
void Checkpoints::requireUnchanged(const Share& share) {
  const std::string& name = share.weight->tensor.name;
  if (!written_.contains(name)) return;
  const TypedSource now = untrainedSource(share);
  const TypedSource compiled = folderWeights_.sourceOf(*share.weight, share.slice);
  forEachPart(share.slice.count(), kAtOnce, [&](int64_t first, int count) {
    if (readAsDoubles(now, first, count) == readAsDoubles(compiled, first, count)) return;
    refuse("the base model's ", printable(name), " was replaced, and an adapter's checkpoint does ",
           "not hold it; load those weights into the model, and compile it again");
  });
}

std::vector<SliceToSave> Checkpoints::slicesToSave() {
  std::vector<SliceToSave> slices;
  const auto add = [&](const Share& share, const TypedSource& source) {
    const PlacedTensor& tensor = share.weight->tensor;
    if (!isUtf8(tensor.name)) {
      refuse("a checkpoint cannot hold the name ", printable(tensor.name),
             ", which is not UTF-8; rename that parameter");
    }
    slices.push_back({{.name = tensor.name,
                       .role = share.role,
                       .shape = tensor.shape,
                       .originalType = tensor.fileType,
                       .type = source.type,
                       .factors = share.slice.factors,
                       .isStacked = share.weight->isStacked},
                      share.slice.box,
                      source.read});
  };
  for (const Share& share : sharesOf(manifest_, ranks_.rank())) {
    const auto& [weight, role, slice] = share;
    const PlacedTensor& tensor = weight->tensor;
    if (baseWeights_.contains(tensor.name)) {
      requireUnchanged(share);
      continue;
    }
    if (isReadFromArena(share)) {
      const auto check = [&tensor, role,
                          left = unsoundAtStart_[{tensor.name, role}]](float value) mutable {
        if (--left >= 0) return;
        fail("the ", nameOf(role), " ", printable(tensor.name), " holds ", value,
             std::isfinite(value) ? ", which is too large to compute with" : "",
             ", so this state is not saved; lower --lr, or give --clip-norm");
      };
      add(share, arenaSource(share, check));
      continue;
    }
    add(share, untrainedSource(share));
  }
  return slices;
}

std::unique_ptr<CheckpointUpdate> Checkpoints::beginUpdate(const SaveTarget& target) const {
  auto update = std::make_unique<CheckpointUpdate>(target.path, target.lock);
  if (!update->replacesCheckpoint() || target.overwrites) return update;
  const auto own = ownIndices_.find(fs::canonical(target.path));
  if (own == ownIndices_.end() || own->second != checksumOf(readCheckpointIndex(target.path))) {
    refuseToReplace(target.path);
  }
  return update;
}

void Checkpoints::checkTarget(const SaveTarget& target, bool savesOften) {
  const StorageWork trying;
  // Upper bounds on what a slice adds to the header and the index, and a file to its bytes.
  constexpr int64_t kSliceBytes = 512, kFileBytes = 4096;
  std::unique_ptr<CheckpointUpdate> update;
  SaveSizes sizes{.own = kFileBytes, .repeats = savesOften};
  const fs::path files = fromRoot(ranks_, [&] {
    update = beginUpdate(target);
    for (const auto& [name, file] : modelFiles_) sizes.own += std::ssize(file.bytes()) + kFileBytes;
    if (update->replacesCheckpoint()) {
      const CheckpointReader old(target.path);
      sizes.replaced = bytesOf(old.index().shards) + bytesOf(old.index().modelFiles);
    }
    return update->files().string();
  });
  ranks_.together([&] {
    if (!is_directory(files)) {
      refuse(printable(target.path.string()), ": rank ", ranks_.rank(),
             " does not see this folder; save to a file system that all hosts share");
    }
    const AtomicFile trial(files / shardName(ranks_.rank()));
    for (const SliceToSave& slice : slicesToSave()) {
      const int64_t bytes = slice.tensor.bytesOf(slice.box);
      sizes.own += bytes + bytes / kChecksumBlockBytes * byteWidth(DType::U32) + kSliceBytes;
    }
  });
  requireRoom(ranks_, target.path, files, sizes);
}

void Checkpoints::save(const SaveTarget& target, const std::string& state) {
  const StorageWork saving;
  const fs::path& path = target.path;
  std::unique_ptr<CheckpointUpdate> update;
  const fs::path files = fromRoot(ranks_, [&] {
    update = beginUpdate(target);
    return update->files().string();
  });
  std::string part;
  ranks_.together([&] {
    part = toJson(writeShard(files, ranks_.rank(), slicesToSave()));
    for (const auto& [name, file] : modelFiles_) update->addModelFile(name, file.bytes());
  });
  const std::vector<std::string> parts = toRoot(ranks_, part);
  const std::string indexText = fromRoot(ranks_, [&] {
    nlohmann::json all = nlohmann::json::parse(state);
    if (!graphSummary_.empty()) all[kGraphSummaryKey] = nlohmann::json::parse(graphSummary_);
    CheckpointIndex index{
        .devices = ranks_.count(), .stages = manifest_.stageCount(), .state = all.dump()};
    for (const std::string& text : parts) index.add(parseCheckpointIndex(text, "a rank's index"));
    const std::string text = update->commit(std::move(index));
    ownIndices_[fs::canonical(path)] = checksumOf(text);
    return origin_ ? text : "";
  });
  // The checkpoint that the run came from may be the one that is about to go.
  ranks_.together([&] {
    if (origin_) setOrigin(std::make_unique<CheckpointReader>(path, indexText));
  });
}

}  // namespace partita::runtime

#pragma once

// Weight checkpoints of a running job. Every call is collective and throws a SharedError.

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/checkpoints/weight_checkpoint.h"
#include "base/program/manifest.h"
#include "runtime/core/device.h"
#include "runtime/core/ranks.h"
#include "runtime/core/weights/weights.h"
#include "runtime/core/whole_tensors.h"

namespace partita {
class CheckpointLock;
class CheckpointReader;
class CheckpointUpdate;
struct Share;
struct SliceToSave;
}  // namespace partita

namespace partita::runtime {

// False where there is nothing, an empty folder, or only what a killed first save left. Anything
// else that is not a checkpoint is refused, but for the run's `log`.
bool holdsCheckpoint(const Ranks& ranks, const std::filesystem::path& path,
                     const std::filesystem::path& log = {});

// The JSON object that was given to `save`.
std::string readCheckpointState(const Ranks& ranks, const std::filesystem::path& path);

struct SaveTarget {
  std::filesystem::path path;
  // Whether a checkpoint there may be replaced that the job neither resumed from nor wrote.
  bool overwrites = false;
  std::shared_ptr<CheckpointLock> lock;  // On rank 0. Without one, each save takes its own.
};

// Keeps other jobs from saving to `path` for as long as the result lives.
SaveTarget claimTarget(const Ranks& ranks, const std::filesystem::path& path, bool overwrites,
                       const std::filesystem::path& log = {});
// Not collective.
[[noreturn]] void refuseToReplace(const std::filesystem::path& checkpoint);

// The model's own tensors, without values and by name: parameters, frozen or not, and state. Each
// has a type that holds both its stored values and its computed ones.
std::vector<LentTensor> modelTensorsOf(const Manifest& manifest);

// Moves a rank's weights arena to and from checkpoints. Keep one for as long as the arena: it
// knows where the parameters that the step does not change came from. Its arguments outlive it,
// and its ranks and manifest are those of the whole job.
class Checkpoints {
 public:
  Checkpoints(const Ranks& ranks, const Manifest& manifest, std::filesystem::path compiledFolder,
              Device& device, std::byte* arena, NoteSink note);
  ~Checkpoints();

  // These two fill the whole arena in place of loadWeights, from a checkpoint of any layout. After
  // an error the arena's contents are unspecified.
  // Parameters, optimizer state and counters.
  void resume(const std::filesystem::path& path);
  // Parameters alone. A training step's optimizer starts afresh.
  void loadParameters(const std::filesystem::path& path);

  // After loadWeights; the two above do it themselves. Values that `save` would refuse but that are
  // there already, as NaN in a row that no step reads, then keep no state from being saved.
  void acceptStartingValues();

  // The state of the checkpoint that was loaded. One that a job saves to may have changed since.
  const std::string& loadedState() const { return loadedState_; }

  // Refuses now, before any step, a target that `save` would, or that has no room for one save or
  // for several. It leaves nothing behind.
  void checkTarget(const SaveTarget& target, bool savesOften = false);
  // Between steps. `state` is a JSON object, and only rank 0's counts; its "step", if it has one,
  // is what `checkpoint show` prints. An earlier checkpoint stays whole until this is, and stays
  // for good if training has made a value huge or not finite.
  void save(const SaveTarget& target, const std::string& state);

  // These two are in whole_weights.cc. Every rank gives room for all of `modelTensorsOf`.
  void readWhole(const WholeResults& results);
  // Every rank gives the same tensors, which are any of those. A refusal changes nothing.
  void writeWhole(const std::vector<LentTensor>& tensors);

 private:
  void load(const std::filesystem::path& path, bool resumes);
  void loadState(const std::filesystem::path& path, const std::string& indexText, bool resumes);
  void setOrigin(std::unique_ptr<CheckpointReader> reader);
  TypedSource arenaSource(const Share& share, const std::function<void(float)>& onUnsound) const;
  TypedSource untrainedSource(const Share& share);
  void requireUnchanged(const Share& share);
  std::vector<SliceToSave> slicesToSave();
  std::unique_ptr<CheckpointUpdate> beginUpdate(const SaveTarget& target) const;

  const Ranks& ranks_;
  const Manifest& manifest_;
  std::filesystem::path compiledFolder_;
  Device& device_;
  std::byte* arena_;
  NoteSink note_;
  FolderWeights folderWeights_;
  std::set<std::string> baseWeights_;  // Those under an adapter, which are not saved.
  // These are rank 0's. The model's files are mapped from the start, so that compiling into the
  // folder during the run changes no checkpoint.
  std::map<std::string, MappedFile> modelFiles_;
  std::string graphSummary_;
  // The checksum of each index that the job resumed from or wrote, by its folder.
  std::map<std::filesystem::path, uint32_t> ownIndices_;
  std::string loadedState_;
  std::map<std::pair<std::string, SavedRole>, int64_t> unsoundAtStart_;  // In this rank's shares.
  // Where the untrained parameters are, if not in the compiled folder.
  std::unique_ptr<CheckpointReader> origin_;
  // This rank's shares of those that were written since. None where the arena's copy is exact.
  std::map<std::string, std::optional<HostTensor>> written_;
};

}  // namespace partita::runtime

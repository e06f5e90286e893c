#pragma once

// Weight checkpoints of a running job. Every call is collective and throws a SharedError.

#include <cstddef>
#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "backend/runtime/device.h"
#include "backend/runtime/ranks.h"
#include "backend/runtime/weights.h"
#include "base/manifest.h"

namespace partita {
class CheckpointReader;
struct SliceToSave;
}  // namespace partita

namespace partita::runtime {

// False where there is nothing, an empty folder, or only what a killed first save left. Anything
// else that is not a checkpoint is refused.
bool holdsCheckpoint(const Ranks& ranks, const std::filesystem::path& path);

// The JSON object that was given to `save`.
std::string readCheckpointState(const Ranks& ranks, const std::filesystem::path& path);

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

  // Refuses now, before any step, a path that `save` would. It leaves nothing behind.
  void checkTarget(const std::filesystem::path& path);
  // Between steps. `state` is a JSON object, and only rank 0's counts; its "step", if it has one,
  // is what `checkpoint show` prints. An earlier checkpoint at `path` stays whole until this is.
  void save(const std::filesystem::path& path, const std::string& state);

 private:
  void load(const std::filesystem::path& path, bool resumes);
  void setOrigin(std::unique_ptr<CheckpointReader> reader);
  std::vector<SliceToSave> slicesToSave();

  const Ranks& ranks_;
  const Manifest& manifest_;
  std::filesystem::path compiledFolder_;
  Device& device_;
  std::byte* arena_;
  NoteSink note_;
  FolderWeights folderWeights_;
  // Files that appear in these later, such as a log, do not cost the run its save.
  std::set<std::filesystem::path> checkedTargets_;
  // Where the untrained parameters are, if not in the compiled folder.
  std::unique_ptr<CheckpointReader> origin_;
};

}  // namespace partita::runtime

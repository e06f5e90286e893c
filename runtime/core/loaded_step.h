#pragma once

#include <mpi.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "base/program/launch_list.h"
#include "runtime/core/compiled_folder.h"
#include "runtime/core/device.h"
#include "runtime/core/profiler.h"
#include "runtime/core/rank_step.h"
#include "runtime/core/ranks.h"
#include "runtime/core/rehearsal/rehearsed_step.h"
#include "runtime/core/weights/checkpoints.h"

namespace partita::runtime {

struct Profile {
  LaunchList launches;
  std::vector<std::vector<TimedLaunch>> ranks;
  size_t firstRank = 0;  // A rehearsal has only its own rank, and its own stage's launches.

  size_t ranksInStage() const { return ranks.size() / launches.size(); }
};

struct Benchmark {
  double medianMs = 0;             // Of the slowest rank.
  int64_t peakBytes = 0;           // Arenas and workspaces, on the fullest rank.
  int64_t residentBytes = 0;       // The most host memory that any rank has held.
  std::optional<Profile> profile;  // On rank 0, if it was asked for.
};

struct WeightSource {
  std::optional<std::filesystem::path> checkpoint;  // In place of the folder's own weights.
  bool resumes = false;                             // Whether its optimizer state comes too.
};

// One rank of a job, alone in this process. See RehearsedStep.
struct Rehearsal {
  int rank = 0;
};

// A compiled folder's step on a rank's device, with its weights. Making one is collective.
class LoadedStep {
 public:
  // `check` may refuse the manifest before anything is loaded.
  LoadedStep(const CompiledFolder& folder, MPI_Comm communicator, const WeightSource& weights,
             const NoteSink& note, const std::function<void(const Manifest&)>& check);
  // With the folder's own weights, and without checkpoints. Its benchmarks time only the statements
  // that compute.
  LoadedStep(const CompiledFolder& folder, Rehearsal rehearsal, const NoteSink& note);

  const Ranks& ranks() const { return ranks_; }
  // In the compiled job.
  int rank() const { return rank_; }
  const Manifest& manifest() const { return manifest_; }
  // What this rank holds, and where.
  const Manifest& ownStage() const { return manifest_.ofRank(rank_); }
  Device& device() { return *device_; }
  std::byte* activations() { return step_->activations(); }
  Loans& loans() { return step_->loans(); }
  // Null unless this is a rehearsal.
  RehearsedStep* rehearsed() { return rehearsed_; }
  Checkpoints& checkpoints() { return *checkpoints_; }

  // For the steps from now on, and alike on all ranks. See ProgramInput::neutral.
  void setMasksNothing(bool masksNothing) { step_->setMasksNothing(masksNothing); }
  // Returns milliseconds.
  double run();
  // Does not wait. A training step that is not training evaluates.
  void start(bool isTraining);
  // Queues a generation step, within the caller's own Device::start.
  void queue(const BatchExtents& extents);
  // Collective. Benchmarks then go on to time each statement.
  void addProfiles();
  // On the inputs that the device holds.
  Benchmark benchmark(int64_t steps) {
    return benchmark(steps, [this] { return run(); });
  }
  // `runOnce` returns milliseconds.
  Benchmark benchmark(int64_t steps, const std::function<double()>& runOnce);

 private:
  void loadOwnWeights();
  void listenForNames();
  void readLaunches();
  void announce(int64_t statement);
  void queueStep();
  int variant() const;
  Benchmark timeSteps(int64_t steps, const std::function<double()>& runOnce);
  Benchmark timeRehearsal(int64_t steps, const std::function<double()>& runOnce);
  void stopProfiler();
  Profile profile(int64_t steps, const std::function<void()>& runOnce);

  CompiledFolder folder_;
  Ranks ranks_;
  int rank_;
  Manifest manifest_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<RankStep> step_;
  std::unique_ptr<Checkpoints> checkpoints_;
  LaunchList launches_;
  bool profiles_ = false, namesWork_ = false;
  std::optional<Profiler> profiler_;
  RehearsedStep* rehearsed_ = nullptr;
  // While a rehearsal is timed, the clock is read only where computing starts or stops.
  std::optional<bool> isComputing_;
};

// Refuses a job that has not one rank for each device.
void requireDevices(const Manifest& manifest, const Ranks& ranks);

}  // namespace partita::runtime

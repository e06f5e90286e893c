#include "backend/runtime/loaded_step.h"

#include <algorithm>
#include <fstream>

#include "backend/runtime/weights.h"

namespace partita::runtime {
namespace {

// getrusage would also count the program that this one replaced, such as `partita`.
int64_t peakResidentBytes() {
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return kibibytes * 1024;
}

}  // namespace

LoadedStep::LoadedStep(const CompiledFolder& folder, MPI_Comm communicator,
                       const WeightSource& weights, const NoteSink& note,
                       const std::function<void(const Manifest&)>& check)
    : folder_(folder), ranks_(communicator) {
  ranks_.together([&] {
    manifest_ = folder.readManifest();
    check(manifest_);
    requireDevices(manifest_, ranks_);
  });
  device_ = makeDevice(ranks_, manifest_, note);
  ranks_.together([&] {
    step_ = std::make_unique<RankStep>(*device_, manifest_, ranks_.rank());
    if (weights.checkpoint) return;
    loadWeights(ownStage(), folder.path, static_cast<int>(manifest_.rankInStage(ranks_.rank())),
                *device_, step_->weights());
  });
  checkpoints_ = std::make_unique<Checkpoints>(ranks_, manifest_, folder.path, *device_,
                                               step_->weights(), note);
  if (!weights.checkpoint) return;
  if (weights.resumes) {
    checkpoints_->resume(*weights.checkpoint);
  } else {
    checkpoints_->loadParameters(*weights.checkpoint);
  }
}

double LoadedStep::run() {
  step_->setTraining(true);
  return device_->run([&] { folder_.runStep(*step_); });
}

void LoadedStep::start(bool isTraining) {
  step_->setTraining(isTraining);
  device_->start(isTraining ? 0 : 1, [&] { folder_.runStep(*step_); });
}

void LoadedStep::queue(const BatchExtents& extents) {
  step_->setExtents(extents);
  folder_.runStep(*step_);
}

Benchmark LoadedStep::benchmark(int64_t steps, const std::function<double()>& runOnce) {
  const auto timeStep = [&] {
    ranks_.barrier();
    return ranks_.largest(runOnce());
  };
  // Short steps need several runs before clocks and caches settle.
  constexpr int kMostWarmUpSteps = 10;
  constexpr double kWarmUpMs = 100;
  double warmMs = 0;
  for (int step = 0; step < kMostWarmUpSteps && warmMs < kWarmUpMs; ++step) warmMs += timeStep();

  std::vector<double> times(steps);
  for (double& time : times) time = timeStep();
  std::ranges::sort(times);
  const auto largest = [&](int64_t bytes) {
    return static_cast<int64_t>(ranks_.largest(static_cast<double>(bytes)));
  };
  return {(times[(steps - 1) / 2] + times[steps / 2]) / 2, largest(device_->heldBytes()),
          largest(peakResidentBytes())};
}

void requireDevices(const Manifest& manifest, const Ranks& ranks) {
  const int64_t devices = manifest.rankCount();
  if (devices == ranks.count()) return;
  refuse("the model was compiled for ", devices, devices == 1 ? " device" : " devices",
         ", but the job has ", ranks.count(), "; start one rank for each");
}

}  // namespace partita::runtime

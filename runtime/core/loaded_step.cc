#include "runtime/core/loaded_step.h"

#include <algorithm>
#include <fstream>

#include "base/support/files.h"
#include "base/support/text.h"
#include "runtime/core/watchdog/storage_work.h"
#include "runtime/core/weights/weights.h"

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

[[noreturn]] void refuseLaunches(const CompiledFolder& folder) {
  refuse(printable((folder.path / kLaunchListName).string()),
         ": is not this program's; compile the model again");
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
    namesWork_ = device_->wantsNames();
    if (namesWork_) readLaunches();
    if (weights.checkpoint) return;
    const StorageWork loading;
    loadWeights(ownStage(), folder.path, static_cast<int>(manifest_.rankInStage(ranks_.rank())),
                *device_, step_->weights());
  });
  checkpoints_ = std::make_unique<Checkpoints>(ranks_, manifest_, folder.path, *device_,
                                               step_->weights(), note);
  if (!weights.checkpoint) {
    checkpoints_->acceptStartingValues();
  } else if (weights.resumes) {
    checkpoints_->resume(*weights.checkpoint);
  } else {
    checkpoints_->loadParameters(*weights.checkpoint);
  }
}

void LoadedStep::readLaunches() {
  const std::filesystem::path file = folder_.path / kLaunchListName;
  launches_ = parseLaunchList(readFile(file), file.string());
  if (std::ssize(launches_) != manifest_.stageCount()) refuseLaunches(folder_);
  step_->setListener([this](int64_t statement) { announce(statement); });
}

void LoadedStep::addProfiles() {
  ranks_.together([&] { readLaunches(); });
  profiles_ = true;
}

void LoadedStep::announce(int64_t statement) {
  const std::vector<ListedLaunch>& own = launches_[step_->stage()];
  if (statement >= std::ssize(own)) refuseLaunches(folder_);
  if (namesWork_) {
    device_->nameWork(statement == kBetweenTasks ? nullptr : own[statement].name.c_str());
  }
  if (profiler_) profiler_->mark(statement);
}

void LoadedStep::queueStep() {
  if (profiler_) profiler_->open();
  folder_.runStep(*step_);
  if (profiler_) profiler_->close();
  if (namesWork_) device_->nameWork(nullptr);
}

Profile LoadedStep::profile(int64_t steps, const std::function<void()>& runOnce) {
  // More would only take memory.
  constexpr int64_t kMostSteps = 101;
  const std::vector<TimedLaunch> own =
      profiler_.emplace(*device_).measure(std::min(steps, kMostSteps), runOnce);
  profiler_.reset();
  const std::vector<int64_t> counts = ranks_.gatherAll({std::ssize(own)});
  const auto bytesOf = [&](int rank) {
    return counts[rank] * static_cast<int64_t>(sizeof(TimedLaunch));
  };
  Profile all{launches_, {own}};
  if (!ranks_.isRoot()) ranks_.send(own.data(), bytesOf(ranks_.rank()), 0);
  for (int rank = 1; ranks_.isRoot() && rank < ranks_.count(); ++rank) {
    ranks_.receive(all.ranks.emplace_back(counts[rank]).data(), bytesOf(rank), rank);
  }
  return all;
}

int LoadedStep::variant() const {
  return (step_->isTraining() ? 0 : 1) + (step_->masksNothing() ? 2 : 0);
}

double LoadedStep::run() {
  step_->setTraining(true);
  return device_->run(variant(), [&] { queueStep(); });
}

void LoadedStep::start(bool isTraining) {
  step_->setTraining(isTraining);
  device_->start(variant(), [&] { queueStep(); });
}

void LoadedStep::queue(const BatchExtents& extents) {
  step_->setExtents(extents);
  queueStep();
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
  Benchmark figures{(times[(steps - 1) / 2] + times[steps / 2]) / 2, largest(device_->heldBytes()),
                    largest(peakResidentBytes())};
  if (profiles_) figures.profile = profile(steps, timeStep);
  return figures;
}

void requireDevices(const Manifest& manifest, const Ranks& ranks) {
  const int64_t devices = manifest.rankCount();
  if (devices == ranks.count()) return;
  refuse("the model was compiled for ", devices, devices == 1 ? " device" : " devices",
         ", but the job has ", ranks.count(), "; start one rank for each");
}

}  // namespace partita::runtime

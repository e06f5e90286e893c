#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "runtime/cli/options.h"
#include "runtime/train/data_mark.h"
#include "runtime/train/schedule.h"
#include "runtime/train/training_session.h"

namespace partita::runtime {

// The options of `train`.
struct RunSettings {
  std::vector<std::filesystem::path> data, evalData;
  std::optional<int64_t> steps;
  int64_t epochs = 1;
  std::optional<uint64_t> shuffleSeed;
  LastBatch lastBatch = LastBatch::Pad;
  Hyperparameters hyperparameters;
  Schedule schedule;
  TrainingSession::Options session;
  std::optional<std::filesystem::path> log, save;
  std::optional<int64_t> evalEvery, saveEvery;
};

// Refuses a bad value. It leaves the session's weights alone.
RunSettings settingsOf(const Flags& flags);

// What a checkpoint holds of a run, beside the step number.
struct SavedRun {
  Flags flags;
  std::optional<DataMark> data;
  int64_t step = 0;  // Only read: the session writes it.
};

// Keeps only the flags that a resumed run takes over, with absolute paths.
std::string toJson(const SavedRun& run);
SavedRun parseSavedRun(const std::string& json);

}  // namespace partita::runtime

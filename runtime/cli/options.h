#pragma once

// What a compiled program's flags ask for.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "runtime/cli/flag_table.h"
#include "runtime/train/learning_rate.h"
#include "runtime/train/synchronizer.h"
#include "runtime/train/training_session.h"

namespace partita::runtime {

struct TrainingOptions {
  std::vector<std::filesystem::path> data, evalData;
  std::optional<int64_t> steps;
  int64_t epochs = 1;
  std::optional<uint64_t> shuffleSeed;
  LastBatch lastBatch = LastBatch::Pad;
  Hyperparameters hyperparameters;
  LearningRateCurve curve;
  TrainingSession::Options session;  // But for its weights.
  std::optional<std::filesystem::path> log, save, resume, resumeIfPresent;
  bool overwrites = false;
  std::optional<int64_t> evalEvery, saveEvery;
};

struct Options {
  Command command = Command::Run;
  GivenFlags flags;
  std::optional<std::string> help;  // If that is all that was asked for.
  // With `resident`, where the process listens whose calls the ranks answer.
  std::optional<std::string> callerSocket;
  std::optional<std::filesystem::path> inputs, requests, outputs, weights, profile;
  std::optional<int64_t> benchmarkSteps;
  std::optional<int> rehearsedRank;
  std::optional<int64_t> sequences, context;  // What a benchmark of `generate` decodes.
  double timeoutSeconds = kDefaultTimeoutSeconds;
  bool sharesGpus = false;
  TrainingOptions training;
};

// Takes the words after the program's name. Refuses bad values, and flags that exclude each other.
Options parseOptions(const std::vector<std::string>& words);
// For flags of `train` that a weight checkpoint has had a part in. Refuses bad values.
TrainingOptions trainingOptionsOf(const GivenFlags& flags);

}  // namespace partita::runtime

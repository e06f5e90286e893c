#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/layout/dtype.h"
#include "base/program/generation.h"
#include "base/program/training.h"
#include "base/schedules/pipeline.h"

namespace partita {

using v1::Mode, v1::Target;

constexpr const char* nameOf(Target target) { return target == Target::Cpu ? "cpu" : "cuda"; }

// `loadStrategy` supplies what is left out, and otherwise TrainingJob's defaults do.
struct TrainingOptions {
  std::optional<Loss> loss;
  std::optional<std::string> lossOutput;
  std::optional<Optimizer> optimizer;
  std::vector<std::string> frozen, trainable;
  std::optional<double> dropout;
  std::optional<int> zero;
  std::optional<Recompute> recompute;
};

// The command line's plan options; docs/command-line.md describes them.
struct Options {
  // `loadStrategy` supplies whichever of these four are left out.
  std::optional<int64_t> devices;
  std::optional<std::string> cluster;
  std::map<std::string, int64_t> dims;
  std::optional<DType> dtype;

  std::optional<Target> target;
  std::optional<std::string> cudaArch;  // "90" or "90a".
  bool weightsAsStored = false;
  std::optional<int64_t> numLabels;
  std::optional<uint64_t> randomWeights;
  bool ignoreUnusedWeights = false;

  Mode mode = Mode::Auto;
  std::vector<std::string> shards;       // Each "NAME=((2,2),(2,2))".
  std::vector<std::string> modelShards;  // The same, but only as strong as the model's own.
  std::optional<int64_t> tensorParallel;
  std::optional<int64_t> contextParallel;
  std::optional<uint64_t> randomStrategy;
  PipelinePins pipeline;
  std::optional<int64_t> memoryLimit;
  std::optional<double> timeLimitSeconds;
  std::optional<std::filesystem::path> loadStrategy;
  bool adaptStrategy = false;
  std::optional<std::filesystem::path> saveStrategy;

  std::optional<bool> train;  // If left out: whether the loaded strategy is for training.
  TrainingOptions training;
  std::optional<bool> generate;  // Likewise.
  GenerationJob generation;

  bool fusedAttention = true;
  bool fusion = true;
  bool overlap = true;
  bool cudaGraphs = true;

  // Takes progress, and what was chosen for the user, a line at a time.
  std::function<void(const std::string&)> note = [](const std::string&) {};
};

}  // namespace partita

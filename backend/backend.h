#pragma once

#include <filesystem>

#include "base/manifest.h"
#include "base/reshard_step.h"
#include "ir/dialect.h"

namespace partita::backend {

enum class Target { Cpu, Cuda };

struct Options {
  Target target = Target::Cpu;
  bool fusion = true;
  bool overlap = true;
  bool cudaGraphs = true;
  // If set, parameters are drawn from this seed and their files are not read.
  std::optional<uint64_t> randomWeights;
  // For a training step. `model` is the graph as it was imported, with all its parameters.
  std::optional<ProgramTraining> training;
  mlir::ModuleOp model;
};

struct StepCollective {
  ReshardKind kind = ReshardKind::AllReduce;
  Axes group;
  int64_t bytes = 0;  // The larger of one rank's input and output.
  int64_t turns = 1;  // Times a step.
  std::string name;
};

// What one step of a written program does on a rank.
struct Summary {
  int64_t kernels = 0;   // Distinct generated kernels.
  int64_t launches = 0;  // Kernels and library calls.
  int64_t collectives = 0;
  int64_t weightBytes = 0;
  int64_t activationBytes = 0;
  int64_t optimizerBytes = 0;  // The part of the weights that is masters, moments and counters.
  std::vector<StepCollective> eachCollective;
};

// Writes a partitioned graph's step.cc or step.cu, program.json and weights/ into an existing
// folder. A parameter whose file is missing or too short is refused.
Summary writeProgram(mlir::ModuleOp graph, const Options& options,
                     const std::filesystem::path& folder);

// What writeProgram would return. No file is touched.
Summary measureProgram(mlir::ModuleOp graph, const Options& options);

}  // namespace partita::backend

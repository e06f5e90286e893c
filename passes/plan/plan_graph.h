#pragma once

#include "mlir/IR/BuiltinOps.h"

#include "strategy/plan.h"

namespace partita::passes {

// What happens to an op that nobody gave a strategy.
enum class PlanMode { Auto, SemiAuto, DataParallel };

struct PlanRequest {
  int64_t devices = 1;
  Cluster cluster = clusterNamed("h100");
  PlanMode mode = PlanMode::Auto;
  std::vector<std::string> pins;  // Each "NAME=((2,2),(2,2))", as given to --shard.
  std::optional<int64_t> tensorParallel;
  std::optional<int64_t> contextParallel;
  std::optional<uint64_t> randomSeed;
  std::optional<int64_t> memoryLimit;  // Bytes on one device; by default the cluster's.
  // The graph is then one microbatch's forward pass and loss; see passes/train/train.h.
  std::optional<TrainingJob> training;
  bool overlaps = true;  // Whether GPUs will run collectives beside kernels.

  // The caller has already taken from it whatever the user left out of this request.
  std::optional<Plan> checkpoint;
  std::string checkpointName;     // For messages.
  bool adaptsCheckpoint = false;  // To `devices`, if it is for another count.

  // What the graph was imported and normalised with. The plan only records them.
  std::map<std::string, int64_t> dims;
  DType dtype = DType::F32;
};

// Gives a normalised graph its mesh, every op a strategy and every value a held layout. Throws an
// Error if the request cannot be honoured.
Plan planGraph(mlir::ModuleOp graph, const PlanRequest& request);

}  // namespace partita::passes

#pragma once

#include <chrono>
#include <functional>

#include "mlir/IR/BuiltinOps.h"

#include "strategy/plan/plan.h"

namespace partita::passes {

using Clock = std::chrono::steady_clock;

// Where a member has the name of an option, it is that option with its gaps filled in.
struct PlanRequest {
  int64_t devices = 1;
  Cluster cluster = clusterNamed("h100");
  v1::PlanOptions options;
  // The graph is then the forward pass and the loss; see passes/autodiff/train.h.
  std::optional<TrainingJob> training;

  // Without it, what the options leave open is one stage, and the job's microbatches.
  bool searchesPipeline = false;
  // The time limit counts from here, so all the searches for one request share it.
  Clock::time_point start = Clock::now();
  std::function<Clock::time_point()> now = Clock::now;  // What the limit is measured by.
  // If nothing fits, the plan that needs least memory is returned and not refused.
  bool mayOverflow = false;
  bool findsRunnersUp = true;
  bool finishesRecipes = false;  // Also those that are only listed, if the model is small.
  // Takes a line every few seconds of a long search.
  std::function<void(const std::string&)> progress = [](const std::string&) {};

  // The caller has already taken from it whatever the user left out of this request.
  std::optional<Plan> checkpoint;
  std::string checkpointName;  // For messages.

  // What the graph was imported and normalised with. The plan only records them.
  std::map<std::string, int64_t> dims;
  DType dtype = DType::F32;

  int64_t memoryLimit() const { return options.memoryLimit.value_or(cluster.memoryBytes); }
  // Whether GPUs will run collectives beside kernels.
  bool overlaps() const { return !options.disable.contains(Optimization::Overlap); }
};

// Builds a planned graph's step, using the graph up, and gives the plan its figures. Thread-safe.
using Finisher = std::function<void(mlir::ModuleOp, Plan&)>;

// Cuts a normalised graph down to one microbatch, and gives it its mesh and pipeline, every op a
// strategy and a chunk, and every value a held layout. Throws an Error if the request cannot be
// honoured. With a finisher, the plan is one whose finished step fits, and has that step's figures.
// Without one it has the search's own.
Plan planGraph(mlir::ModuleOp graph, const PlanRequest& request, const Finisher& finish = {});

}  // namespace partita::passes

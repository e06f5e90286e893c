#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/layout/reshard_step.h"
#include "base/program/generation.h"
#include "base/program/training.h"
#include "base/schedules/pipeline.h"
#include "partita/options.h"
#include "strategy/plan/cluster.h"

namespace partita {

// A strategy as users write it: one tuple an operand, one count of slices a dimension.
using Tuples = std::vector<Shape>;

std::string toString(const Tuples& tuples);  // "((2,2),(2,))"

using v1::Mode, v1::Optimization;
using Source = v1::StrategySource;

const char* nameOf(Source source);  // "user"

namespace v1 {
using partita::nameOf;  // For argument-dependent lookup.
}

// Options as the command line spells them: for each flag that is given, its values. A flag that
// takes none has "true". See strategy/options/table.h.
using OptionWords = std::map<std::string, std::vector<std::string>>;

// "512 B", "1.5 GiB" and "12.3 us".
std::string formatBytes(int64_t bytes);
std::string formatSeconds(double seconds);

// Another strategy for an op, with every other op as it is planned. The figures count the reshards
// of its operands and its result. A pin or the memory limit may rule out one that is faster.
struct RunnerUp {
  Tuples tuples;
  double extraSeconds = 0;  // Of the step.
  int64_t extraBytes = 0;   // On the fullest device while the op runs; may be negative.

  bool operator==(const RunnerUp&) const = default;
};

// When in a step something happens. An inference step is all forward.
enum class Phase { Forward, Backward, Update };

const char* nameOf(Phase phase);  // "backward"

// A collective that moves an op's result, a parameter or an input, or the gradient of one.
struct Transfer {
  ReshardKind kind = ReshardKind::AllReduce;
  Phase phase = Phase::Forward;
  int64_t groupSize = 0;
  int64_t bytes = 0;   // The larger of one rank's input and output.
  double seconds = 0;  // Over all the microbatches of a step, whether or not kernels hide it.

  bool operator==(const Transfer&) const = default;
};

// Times are those of a whole step, so of all its microbatches.
struct PlannedOp {
  std::string name;  // Unique in the plan.
  std::string kind;  // "dot", "add".
  std::optional<int64_t> block;
  std::vector<std::string> parameters;  // Those that it reads.
  Tuples tuples;
  Source source = Source::Default;
  // Who made the choice in the first place; it differs from `source` after loading.
  Source chosenBy = Source::Default;

  std::string factors;     // "ab,bc->ac"
  Shape sizes;             // One a factor.
  std::vector<Axes> axes;  // One a factor.
  Layout held;             // Of the result.

  double seconds = 0;               // Of its kernels, and of the collectives inside it.
  double reshardSeconds = 0;        // Of bringing its result to its readers, and its gradient back.
  double backwardSeconds = 0;       // Of its gradient's kernels, and of computing it again.
  std::vector<Transfer> transfers;  // Those inside it, then those that follow it.

  // One an operand: the op, input or parameter that gives it, or "" for a constant.
  std::vector<std::string> reads;
  int64_t resultBytes = 0;  // As it is held, on the fullest device.
  // All that the fullest device holds while it runs, and at its turn in the backward pass.
  int64_t liveBytes = 0;
  int64_t backwardLiveBytes = 0;
  bool isSaved = false;  // Its result is kept for the backward pass.

  std::vector<RunnerUp> runnersUp;  // A few, fastest first.

  // Of the pipeline; none if every chunk that reads it computes it for itself.
  std::optional<int64_t> chunk;
  std::string experts;  // Of a grouped product: the letters of the experts' factors.

  bool operator==(const PlannedOp&) const = default;
};

// An input, a parameter or an output.
struct PlannedTensor {
  std::string name;
  Shape shape;    // As users see it.
  Shape slices;   // One count for each dimension of `shape`.
  Shape factors;  // The same elements in the same order; `layout` splits these.
  Layout layout;
  int64_t bytes = 0;  // On the fullest device.
  std::vector<Transfer> transfers;

  // Only a trained parameter has these: how its gradient, master and moments lie.
  bool isTrained = false;
  Layout optimizerLayout;  // Over `factors`.
  Shape optimizerSlices;   // Over `shape`.
  int64_t gradientBytes = 0;
  int64_t optimizerBytes = 0;  // Of the master and the moments.

  std::vector<int64_t> stages;  // Those that hold it, in order. Empty without a pipeline.

  bool operator==(const PlannedTensor&) const = default;
};

// Equal collectives are listed once.
struct PlannedCollective {
  ReshardKind kind = ReshardKind::AllReduce;
  int64_t groupSize = 0;
  int64_t bytes = 0;   // The larger of one rank's input and output.
  int64_t count = 0;   // Times a step.
  double seconds = 0;  // Of all of them.
  std::string first;   // The op or tensor whose value the first of them moves.

  bool operator==(const PlannedCollective&) const = default;
};

// Bytes on the fullest device at its fullest moment.
struct MemoryUse {
  int64_t weights = 0;
  int64_t activations = 0;     // Inputs and outputs too.
  int64_t staging = 0;         // What reshards hold on the way, and the cluster's workspace.
  int64_t gradients = 0;       // Of parameters.
  int64_t optimizerState = 0;  // Masters and moments.

  int64_t total() const { return weights + activations + staging + gradients + optimizerState; }
  bool operator==(const MemoryUse&) const = default;
};

// What the same job costs under a recipe. It need not fit in memory.
struct RecipeCost {
  double stepSeconds = 0;
  double communicationSeconds = 0;
  MemoryUse peakBytes;

  bool operator==(const RecipeCost&) const = default;
};

// A usual way to spread the job by hand, with whatever its flags leave open searched.
struct HandRecipe {
  std::string name;                // "fully sharded"
  std::string flags;               // "--tensor-parallel 1 --pipeline 1 --zero 3"
  std::optional<RecipeCost> cost;  // None if it does not fit in memory.
};

struct SearchReport {
  double lowerBoundSeconds = 0;  // No plan in the searched space has a shorter step.
  double seconds = 0;
  bool ranOutOfTime = false;  // The time limit ended it. The bound still holds.
  std::vector<HandRecipe> recipes;
};

// One microbatch's time in a chunk of a pipeline.
struct PlannedChunk {
  double forwardSeconds = 0;
  double backwardSeconds = 0;
  double sendSeconds = 0;  // Of passing its results on.
  // Of its weights' gradients, where the schedule puts them off. They are then not `backward`.
  double weightSeconds = 0;

  bool operator==(const PlannedChunk&) const = default;
};

// How a model is spread over devices, and what that is predicted to cost.
struct Plan {
  Mesh mesh;  // One stage's.
  Pipeline pipeline;
  std::vector<PlannedChunk> chunks;  // In the model's order. Empty without a pipeline.
  Cluster cluster;
  std::map<std::string, int64_t> dims;
  DType dtype = DType::F32;
  std::optional<TrainingJob> training;          // With `zero` and `recompute` filled in.
  std::optional<v1::GenerationJob> generation;  // All filled in.
  OptionWords otherOptions;  // Those that a strategy file keeps, and that have no field here.

  std::vector<PlannedOp> ops;  // In the order that they run.
  std::vector<PlannedTensor> inputs, parameters, outputs;
  std::vector<PlannedCollective> collectives;
  int64_t blockCount = 0;

  double stepSeconds = 0;
  double communicationSeconds = 0;  // The part of the step spent in collectives.
  double updateSeconds = 0;         // The part spent in the optimizer's kernels.
  double bubbleSeconds = 0;         // The part in which the busiest stage waits for others.
  // Of the model's products over all devices, without what is computed again.
  double modelFlops = 0;
  int64_t tokens = 0;  // A step: the elements of the first input that indexes a table, or 0.
  MemoryUse peakBytes;
  std::vector<int64_t> stagePeakBytes;  // One a stage. Empty without a pipeline.
  std::optional<int64_t> memoryLimit;   // The user's, in place of the cluster's memory.

  // Over all the devices; absent where the model does not allow it.
  std::optional<RecipeCost> dataParallel, tensorParallel;

  // A checkpoint keeps neither of these.
  std::optional<SearchReport> search;  // In auto mode.
  std::vector<std::string> notes;      // Whole sentences for the user, safe to print.

  // A file that is edited, or MindSpore's, may lack costs, a cluster, the device count, layouts,
  // and all of an op but its name and tuples.
  bool knowsDevices = true;
  bool hasCluster() const { return !cluster.links.empty(); }
  bool hasCosts() const { return stepSeconds > 0 || peakBytes.total() > 0; }

  int64_t devices() const { return pipeline.stages * mesh.deviceCount(); }
};

}  // namespace partita

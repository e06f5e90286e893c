#pragma once

// The options of partita/partita.h. Each means what the command line's flag of the same name does.

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "partita/choices.h"

namespace partita::v1 {

// One tuple an operand, one count of slices a dimension: {{8, 1}, {1, 1}} cuts the rows of a
// product's first operand 8 ways.
using Strategy = std::vector<std::vector<int64_t>>;

struct ImportOptions {
  std::map<std::string, int64_t> dims;  // Sizes of symbolic dimensions, such as "batch".
  std::optional<int64_t> numLabels;     // Puts a fresh classification head on a Hugging Face model.
  bool forGeneration = false;  // It then takes no `dims`, and is planned with a GenerationJob.
  // Accepts a Hugging Face folder whose base model has weights that its config does not use.
  bool ignoreUnusedWeights = false;
  bool weightsAsStored = false;  // Trains the initializers of an ONNX file as they are.
  // A Hugging Face model then takes `position_ids`, and a 0 there starts a document.
  bool packed = false;

  // A LoRA adapter: one of PEFT's folders, or a fresh one of this rank. Training changes only that.
  std::optional<std::string> adapter;
  std::optional<int64_t> loraRank;
  std::optional<double> loraAlpha;
  std::optional<double> loraDropout;
  std::vector<std::string> loraTargets;        // By default every linear layer but the head.
  std::vector<std::string> loraModulesToSave;  // These are trained whole.

  bool operator==(const ImportOptions&) const = default;
};

// A loaded strategy supplies what is left empty.
struct TrainingJob {
  Loss loss = Loss::Mse;
  Optimizer optimizer = Optimizer::AdamW;
  std::optional<std::string> lossOutput;  // By default the first.
  std::vector<std::string> freeze;        // Globs of parameters.
  std::optional<double> dropout;          // In place of the model's rates.
  std::optional<int> zero;
  std::optional<Recompute> recompute;
  std::vector<std::string> trainable;  // Globs. If there are any, nothing else is trained.
  std::optional<double> routerLoss;    // In place of the model's weight for the balancing loss.
  std::optional<int64_t> lossChunks;   // The logits are made in so many runs of rows; 1 is whole.
};

// The limits of a step that serves requests; see partita/generation.h.
struct GenerationJob {
  std::optional<int64_t> maxBatchTokens;
  std::optional<int64_t> maxSequences;
  std::optional<int64_t> maxContext;
  std::optional<int64_t> kvCacheTokens;

  bool operator==(const GenerationJob&) const = default;
};

enum class Optimization { FusedAttention, Fusion, Overlap, CudaGraphs };

struct PlanOptions {
  // A loaded strategy supplies whichever of these three are left out. Without one they are 1,
  // "h100" and F32.
  std::optional<int64_t> devices;
  std::optional<std::string> cluster;
  std::optional<ElementType> dtype;

  Mode mode = Mode::Auto;
  // By the names that Model::shard takes. These override a loaded strategy.
  std::map<std::string, Strategy> shards;
  std::optional<int64_t> tensorParallel;
  std::optional<int64_t> contextParallel;
  std::optional<int64_t> memoryLimit;  // Bytes on one device.
  std::optional<std::filesystem::path> loadStrategy;
  bool adaptStrategy = false;
  std::optional<TrainingJob> training;      // Without it, the plan is for inference.
  std::optional<GenerationJob> generation;  // See ImportOptions::forGeneration.

  std::optional<int64_t> pipeline;  // How many stages.
  std::optional<int64_t> virtualStages;
  std::optional<int64_t> microbatches;
  std::optional<Segment> segment;
  std::optional<double> timeLimitSeconds;

  // For testing and for finding faults.
  std::optional<uint64_t> randomStrategy;  // Draws unpinned ops' strategies from this seed.
  std::set<Optimization> disable;

  std::optional<ScheduleKind> pipelineSchedule;
  std::optional<ContextAttention> contextAttention;
  std::optional<int64_t> overlapChunks;  // The parts of a product and its collective; 1 is none.
  std::optional<int64_t> expertParallel;
  std::optional<Quantization> quantize;
  std::optional<Products> products;
};

struct CompileOptions {
  std::optional<Target> target;  // By default that of the plan's cluster.
  std::optional<std::string> cudaArch;
  std::optional<uint64_t> randomWeights;  // Draws every parameter from this seed.
  bool build = true;
};

}  // namespace partita::v1

#pragma once

// Trains a folder that was compiled with --train, inside a program that feeds each rank its own
// stream of data. No call throws, prints or ends the process.
//
// Every rank makes each call, in the same order and with the same options, and destroys these
// objects before MPI_Finalize. One thread uses a trainer and its synchronizers at a time.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "partita/runtime.h"

namespace partita::v1 {

// One rank's rows of a step: a tensor for each column. The step's batch is the ranks' batches one
// after another, whatever the model's layout.
using Batch = std::vector<Tensor>;

// They have PyTorch's meanings, and may change from step to step.
struct Hyperparameters {
  double learningRate = 1e-3;
  double weightDecay = 0;
  double beta1 = 0.9;  // These three are AdamW's.
  double beta2 = 0.999;
  double epsilon = 1e-8;
  std::optional<double> clipNorm;
};

// The same on every rank, and from before the step's update.
struct StepResult {
  int64_t step = 0;   // From 1. For an evaluation, the number of steps before it.
  double loss = 0;    // The mean over all ranks' labels.
  int64_t count = 0;  // How many those are: the weight of `loss` in a mean over batches.
  // Of a training step, before clipping. In f16, a step whose norm is not finite was skipped.
  std::optional<double> gradientNorm;
  // Of an evaluation with classes: how many of the labels were predicted.
  std::optional<int64_t> correct;
  // Of a training step with experts: the busiest one's tokens over the mean, in the worst layer.
  std::optional<double> expertLoad;
};

struct TrainerOptions {
  LoadOptions load;
  // Whether load.checkpoint also gives the optimizer's state and the step number.
  bool resume = false;
  uint64_t seed = 0;                 // For dropout.
  std::vector<std::string> noDecay;  // Globs of parameters.
  bool deterministic = false;        // On GPUs too, equal runs then give equal bits.
};

struct SaveOptions {
  // Whether to replace a checkpoint that this trainer neither resumed from nor wrote.
  bool overwrite = false;
};

// A loss that is not finite in f32 or bf16, or an index outside its table, fails the call that
// reports it. After a training step it fails every later call too: such a state is never saved.
class Trainer {
 public:
  // It runs the code in the folder's libpartita_model.so: load only folders that you trust.
  static Result<Trainer> load(const std::filesystem::path& folder,
                              const TrainerOptions& options = {}) noexcept;

  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  // The model's inputs and `labels`, with the rows that this rank gives a step. Those may be none.
  const std::vector<TensorInfo>& columns() const noexcept;
  // How many have been started, counting those of a resumed checkpoint.
  int64_t steps() const noexcept;

  // Takes one training step on a full batch, such as a BatchSynchronizer gives.
  Result<StepResult> step(const Batch& batch, const Hyperparameters& hyperparameters = {}) noexcept;
  // `step` in two halves. To keep a GPU busy, start the next step before finishing the last.
  Result<void> start(const Batch& batch, const Hyperparameters& hyperparameters = {}) noexcept;
  Result<StepResult> finish() noexcept;  // The oldest.

  // Like `step`, these two are refused while a step is unfinished.
  // Without dropout, and changing nothing.
  Result<StepResult> evaluate(const Batch& batch) noexcept;
  // A weight checkpoint with the optimizer's state and the step number. It fails, and leaves the
  // last one alone, if the last update has left weights or a loss that are not finite.
  Result<void> save(const std::filesystem::path& checkpoint,
                    const SaveOptions& options = {}) noexcept;
  // Before the first step: refuses what `save` would, and a disk without room for repeated saves.
  // Other jobs then cannot save there until the trainer is destroyed, and `options` hold for every
  // `save` to that path.
  Result<void> prepareToSave(const std::filesystem::path& checkpoint,
                             const SaveOptions& options = {}) noexcept;

 private:
  friend class BatchSynchronizer;
  struct State;
  explicit Trainer(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

enum class LastBatch {
  Pad,    // Short batches are padded, and a rank that has run out pads until all have.
  Drop,   // All ranks stop at the first short or missing batch.
  Error,  // All ranks get a refusal that says whether batch counts or batch sizes differ.
};

struct SynchronizerOptions {
  LastBatch lastBatch = LastBatch::Pad;
  // What padding holds: by column, then for all others. With neither it repeats a real row. It is
  // left out of the loss either way.
  std::map<std::string, double> padValues;
  std::optional<double> padValue;
  // Ranks read this many batches ahead, and agree on all of them at once. With 0 they never agree:
  // their streams must then be equally long, and a failure is not shared.
  int batchesPerAgreement = 10;
};

// Keeps ranks whose streams differ in length in step, so that none waits for ever for another.
class BatchSynchronizer {
 public:
  // Gives this rank's next batch, of at most the rows of Trainer::columns(), or nothing at its end.
  // Empty batches are skipped. If it throws, every rank gets the failure.
  using Stream = std::function<std::optional<Batch>()>;

  static Result<BatchSynchronizer> create(Trainer& trainer, Stream stream,
                                          const SynchronizerOptions& options = {}) noexcept;

  BatchSynchronizer(BatchSynchronizer&&) noexcept;
  BatchSynchronizer& operator=(BatchSynchronizer&&) noexcept;
  ~BatchSynchronizer();

  // Every rank gets a full batch, or nothing at the end, or the same failure.
  Result<std::optional<Batch>> next() noexcept;

 private:
  struct State;
  explicit BatchSynchronizer(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace partita::v1

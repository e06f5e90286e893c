#pragma once

#include <mpi.h>

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "runtime/core/input_slices.h"
#include "runtime/core/loaded_step.h"
#include "runtime/train/batch_format.h"
#include "runtime/train/feeder.h"
#include "runtime/train/synchronizer.h"

namespace partita::runtime {

// PyTorch's meanings and defaults, but for the decay.
struct Hyperparameters {
  double learningRate = 1e-3;
  double weightDecay = 0;
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
  std::optional<double> clipNorm;
};

struct StepReport {
  int64_t step = 0;  // From 1; for an evaluation, the steps before it.
  double loss = 0;
  int64_t count = 0;                   // What the loss is a mean over.
  std::optional<double> gradientNorm;  // Of a training step. If not finite, it was skipped.
  std::optional<int64_t> correct;      // Of an evaluation with classes.
  std::optional<double> expertLoad;    // Of a training step with routers.
  // Of an evaluation whose loss is a sum of several means: each one's sum and count.
  std::vector<std::pair<double, int64_t>> terms;
};

// A lookup met an index outside its table.
class IndexFault : public SharedError {
 public:
  IndexFault(const IndexCheck& check, int64_t index);

  const IndexCheck* check;
  int64_t index;
};

// A training step, loaded onto its ranks. Every rank makes each call, with the same settings. After
// a training step that went wrong it refuses all calls, so that the damage is never saved.
class TrainingSession {
 public:
  struct Options {
    uint64_t seed = 0;
    std::vector<std::string> noDecay;  // Globs of parameters.
    bool isDeterministic = false;
    WeightSource weights;
  };

  // The ranks' shares of a batch, or their slices of one that each of them has whole.
  using Batch = std::variant<AgreedBatch, InputSlices>;

  TrainingSession(const CompiledFolder& folder, MPI_Comm communicator, const Options& options,
                  const NoteSink& note);

  LoadedStep& loaded() { return loaded_; }
  const Ranks& ranks() const { return loaded_.ranks(); }
  const BatchFormat& format() const { return format_; }
  // Steps that were started, also before the checkpoint that this resumed.
  int64_t steps() const { return steps_; }
  // If not, a step is over when the call that starts it returns.
  bool queuesSteps() { return loaded_.device().stream() != nullptr; }

  // These two return once the work is queued.
  void startStep(Batch batch, const Hyperparameters& hyperparameters);
  void startEvaluation(Batch batch);
  // Waits for the oldest that is unfinished. An evaluation that fails ends the later ones too.
  StepReport finish();
  // With none unfinished: evaluates the batch only to throw an IndexFault.
  void checkLookups(Batch batch) { evaluateAtOnce(std::move(batch)); }
  // Refuses to go on while any is unfinished.
  void requireIdle() const;

  // With none unfinished. A step whose figures were not finite does not keep the weights from being
  // read, since an update with such a gradient is skipped.
  void readWeights(const WholeResults& results);
  void writeWeights(const std::vector<LentTensor>& tensors);

  // Takes real steps, and does not look at their results.
  Benchmark benchmark(const AgreedBatch& batch, const Hyperparameters& hyperparameters,
                      int64_t steps);
  // With none unfinished. Adds "step" to the JSON object `state`. It fails, and writes nothing, if
  // the last update has left a model whose loss is not finite.
  void save(const SaveTarget& target, const std::string& state = "{}");

 private:
  struct Setting {
    const PlacedTensor* input;
    std::vector<std::byte> onDevice;
    bool isExempt = false;  // From decay.
  };
  struct Started {
    int64_t step;
    bool isTraining;
    int64_t loss, count;  // Tickets, as are the rest.
    std::optional<int64_t> gradientNorm, correct, expertLoad;
    std::vector<std::pair<int64_t, int64_t>> terms;
    std::vector<int64_t> faults;
    Batch batch;  // Of a training step.
  };

  void requireHealth() const;
  void uploadSettings(const Hyperparameters& hyperparameters);
  void upload(Setting& setting, DType type, const void* value);
  void feed(const AgreedBatch& batch);
  void start(Batch& batch, bool isTraining);
  void checkIndices(const Started& started);
  void checkFinite(const StepReport& report);
  StepReport await(const Started& started);
  StepReport evaluateAtOnce(Batch batch);
  void dropEvaluations();
  void checkLastUpdate();

  LoadedStep loaded_;
  BatchFormat format_;
  Feeder feeder_;
  uint64_t seed_;
  std::vector<Setting> settings_;
  std::deque<Started> started_;
  int64_t steps_ = 0, skippedInARow_ = 0;
  // The last that gave a finite gradient, until an evaluation of it has vouched for the update.
  std::optional<Batch> witness_;
  std::optional<Error> damage_;
};

// Refuses, by the command line's flags, a value that the optimizer cannot take.
void checkHyperparameters(const Hyperparameters& hyperparameters);

// Of an input of a training step that is neither a decay nor the random key, if it is a setting.
std::optional<double> settingOf(std::string_view input, const Hyperparameters& hyperparameters);

}  // namespace partita::runtime

#include "compiler/driver/training_job.h"

#include "base/support/error.h"

namespace partita {
namespace {

// Values that describe inference, such as --zero 0, are honoured by it.
void refuseTrainingOptions(const TrainingOptions& given) {
  for (const auto& [flag, asksForTraining] :
       {std::pair("--loss", given.loss.has_value()),
        {"--loss-output", given.lossOutput.has_value()},
        {"--optimizer", given.optimizer.has_value()},
        {"--freeze", !given.frozen.empty()},
        {"--trainable", !given.trainable.empty()},
        {"--dropout", given.dropout.value_or(0) != 0},
        {"--zero", given.zero.value_or(0) != 0},
        {"--recompute", given.recompute.value_or(Recompute::None) != Recompute::None}}) {
    if (asksForTraining) refuse(flag, " is for training; add --train, or leave it out");
  }
}

void checkRanges(const TrainingJob& job) {
  if (job.dropout && !(*job.dropout >= 0 && *job.dropout < 1)) {
    refuse("--dropout ", *job.dropout, ": give a rate from 0 to below 1");
  }
  if (job.microbatches < 1) refuse("--microbatches ", job.microbatches, ": give at least 1");
  if (job.zero && (*job.zero < 0 || *job.zero > 3)) {
    refuse("--zero ", *job.zero, ": give 0, 1, 2 or 3");
  }
}

}  // namespace

std::optional<TrainingJob> chooseTrainingJob(const Options& options,
                                             const std::optional<TrainingJob>& loaded) {
  const TrainingOptions& given = options.training;
  if (!options.train.value_or(loaded.has_value())) {
    refuseTrainingOptions(given);
    return std::nullopt;
  }
  if (!loaded && !given.loss) refuse("--train needs --loss mse, cross-entropy or causal-lm");
  TrainingJob job = loaded.value_or(TrainingJob());
  job.loss = given.loss.value_or(job.loss);
  job.lossOutput = given.lossOutput.value_or(job.lossOutput);
  job.optimizer = given.optimizer.value_or(job.optimizer);
  job.microbatches = options.pipeline.microbatches.value_or(job.microbatches);
  if (!given.frozen.empty()) job.frozen = given.frozen;
  if (!given.trainable.empty()) job.trainable = given.trainable;
  if (given.dropout) job.dropout = given.dropout;
  if (given.zero) job.zero = given.zero;
  if (given.recompute) job.recompute = given.recompute;
  checkRanges(job);
  return job;
}

}  // namespace partita

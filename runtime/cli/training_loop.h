#pragma once

#include <memory>

#include "runtime/cli/options.h"
#include "runtime/cli/saved_run.h"
#include "runtime/train/data_set.h"
#include "runtime/train/training_session.h"

namespace partita::runtime {

// A run of `train` whose options and data have been checked.
struct TrainingRun {
  const Ranks& ranks;
  const Manifest& manifest;
  BatchFormat format;
  SavedRun record;  // For its checkpoints.
  TrainingOptions settings;
  std::unique_ptr<DataSet> data, evalData;  // Either may be null.
  std::optional<SaveTarget> target;
  bool resumes = false;
};

// Where a run that has taken `done` steps will end, by its options or with its data.
int64_t lastStepOf(const TrainingRun& run, int64_t done);

// Trains, evaluates, logs and saves. Returns the exit status.
int train(TrainingRun& run, TrainingSession& session);

}  // namespace partita::runtime

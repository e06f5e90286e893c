#pragma once

#include "compiler/driver/options.h"

namespace partita {

// The job that the options and a loaded strategy's job add up to; none for inference.
std::optional<TrainingJob> chooseTrainingJob(const Options& options,
                                             const std::optional<TrainingJob>& loaded);

}  // namespace partita

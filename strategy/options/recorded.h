#pragma once

// The options that a plan remembers. A new one lies in Plan::otherOptions, and needs no code here.

#include "strategy/options/words.h"

namespace partita {

// What the passes take. The microbatches are the pipeline's to set.
std::optional<TrainingJob> trainingJobOf(const Options& options);

// The saved options, with --train or --generate if the plan is for that job.
OptionWords recordedOptions(const Plan& plan);

// Keeps in the plan those saved options that its own fields do not show.
void recordOtherOptions(const OptionWords& words, Plan& plan);

// The reverse of recordedOptions, for a plan that is being read.
void restoreOptions(const OptionWords& words, Plan& plan);

}  // namespace partita

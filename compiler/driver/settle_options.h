#pragma once

#include <filesystem>

#include "compiler/driver/model_source.h"
#include "compiler/driver/notes.h"
#include "strategy/options/options.h"
#include "strategy/plan/plan.h"

namespace partita {

// The options that the given ones and a loaded strategy's add up to. Refuses a given one that does
// not suit the model or the job; a loaded one that does not is left out. The result has --train or
// --generate if that is the job.
OptionWords settleOptions(OptionWords given, const std::optional<Plan>& loaded,
                          const ModelSource& model, const Notes& note);

// Refuses limits that contradict each other, and fills in the step's. The context and the cache may
// stay open: the model and the memory decide those.
v1::GenerationJob completeGenerationJob(const Options& options);

}  // namespace partita

#pragma once

#include "passes/plan/pricing/pricer.h"

namespace partita::passes {

// They depend on the settled space alone, and not on how it was reached.
void addRunnersUp(Pricer& pricer, const StepCharges& step, SearchSpace settled,
                  Clock::time_point deadline, Plan& plan);

}  // namespace partita::passes

#pragma once

#include "passes/plan/pricer.h"

namespace partita::passes {

// All of a plan that follows from a space in which every list has one entry, but the runners-up.
Plan describePlan(const Decisions& decisions, const Step& step, const SearchSpace& settled,
                  Pricer& pricer);

}  // namespace partita::passes

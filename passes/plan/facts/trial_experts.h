#pragma once

// What the launches and the buffers of an expert layer in the trial step are.

#include "backend/backend.h"
#include "passes/plan/facts/trial_step.h"

namespace partita::passes {

// On one device: how many of the op's pairs are rows, as a share. It is 1 for any other op.
double rowShareOf(const OpFacts& op);

// Nothing unless the launch is one of the calls of runtime/core/expert_calls.h that a dispatch, a
// combine or a grouped dot makes.
std::optional<TrialLaunch> expertLaunchOf(const OpFacts& op, const backend::Launch& launch,
                                          bool isGradient);

// Adds the buffer to the pass's scratch if it is a routing's table, or rows that are no value's.
bool noteExpertScratch(const OpFacts& op, const backend::LaunchResult& buffer, TrialPass& pass);

}  // namespace partita::passes

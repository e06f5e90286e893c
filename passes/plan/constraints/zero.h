#pragma once

// ZeRO. In training a parameter's layouts follow from the one that its main reader reads it in.

#include "passes/plan/constraints/search_space.h"

namespace partita::passes {

constexpr int kLastZeroStage = 3;

// Stored and optimizer layouts, one of each for every layout of `read`. With a seed, the dimensions
// that are split further are drawn.
std::pair<Catalog::ListId, Catalog::ListId> zeroLayoutsOf(const ValueFacts& parameter,
                                                          Catalog::ListId read, int zero,
                                                          std::optional<uint64_t> seed,
                                                          Catalog& catalog);

// Gives each parameter one stored and one optimizer layout for each strategy of its main reader.
void tieParameters(const Decisions& decisions, int zero, SearchSpace& space, Catalog& catalog);

// After a checkpoint was applied: its parameters' layouts stay only if it has this job's ZeRO
// stage.
void takeOptimizerLayouts(const Plan& saved, const std::optional<TrainingJob>& job,
                          Decisions& decisions);

}  // namespace partita::passes

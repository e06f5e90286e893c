#pragma once

// What the table and the JSON both derive from a plan.

#include <set>

#include "strategy/plan/plan.h"

namespace partita::cli {

// The repeated blocks of each chunk, in the model's order.
std::vector<std::set<int64_t>> layersOfChunks(const Plan& plan);

// None if the model takes no tokens.
std::optional<double> tokensPerSecond(const Plan& plan);
// The model's own products, as a share of what the devices could do at their peak.
double flopsUtilization(const Plan& plan);
// How much longer the step is than the search's bound, as a share of the bound.
double gapToBound(const Plan& plan, const SearchReport& search);

}  // namespace partita::cli

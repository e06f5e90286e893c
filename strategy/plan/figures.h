#pragma once

// What the text, the JSON and the report derive from a plan.

#include <set>

#include "strategy/plan/plan.h"

namespace partita {

constexpr std::pair<const char*, int64_t MemoryUse::*> kMemoryKinds[] = {
    {"weights", &MemoryUse::weights},
    {"gradients", &MemoryUse::gradients},
    {"optimizer state", &MemoryUse::optimizerState},
    {"activations", &MemoryUse::activations},
    {"staging and workspaces", &MemoryUse::staging}};

// The user's, or else a device's memory.
inline int64_t memoryLimitOf(const Plan& plan) {
  return plan.memoryLimit.value_or(plan.cluster.memoryBytes);
}

// The repeated blocks of each chunk, in the model's order.
std::vector<std::set<int64_t>> layersOfChunks(const Plan& plan);

// None if the model takes no tokens.
std::optional<double> tokensPerSecond(const Plan& plan);
// The model's own products, as a share of what the devices could do at their peak.
double flopsUtilization(const Plan& plan);
// How much longer the step is than the search's bound, as a share of the bound.
double gapToBound(const Plan& plan, const SearchReport& search);

}  // namespace partita

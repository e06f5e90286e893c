#pragma once

#include <optional>

#include "strategy/solver/part.h"

namespace partita::solver {

// Drops the choices that forbidden entries rule out, and makes one node of those that a term pairs
// off choice for choice. Nothing if no entry is forbidden, or if a node is left without a choice.
std::optional<Part> withTiesJoined(const Problem& problem);

}  // namespace partita::solver

#pragma once

#include "strategy/solver/messages.h"

namespace partita::solver {

// For each node, the choices that may be part of something within the limit that costs less than
// `costToBeat`, and its choice in `kept`. `bounds` may be empty.
std::vector<Choices> promisingChoices(const Problem& problem, int64_t memoryLimit,
                                      const ChoiceBounds& bounds, Cost costToBeat,
                                      const Choices& kept);

}  // namespace partita::solver

#pragma once

// An instance of the IOPDDL contest (github.com/google/iopddl), as its file has it.

#include <array>
#include <optional>
#include <string>

#include "strategy/solver/problem.h"

namespace partita::iopddl {

using Sum = __int128;  // Forbidden choices cost 10^18 each.

struct Instance {
  std::vector<std::array<int64_t, 2>> intervals;  // Half-open.
  std::vector<std::vector<int64_t>> costs, usages;
  std::vector<std::array<int, 2>> edges;
  std::vector<std::vector<int64_t>> edgeCosts;
  std::optional<int64_t> usageLimit;
};

// The file may be gzipped. Throws if it is not an instance.
Instance readInstance(const std::string& path);

solver::Problem problemOf(const Instance& instance);

// By the contest's rules, with nothing of the solver's. Nothing if the choices are over the limit.
std::optional<Sum> checkedCost(const Instance& instance, const solver::Choices& choices);

}  // namespace partita::iopddl

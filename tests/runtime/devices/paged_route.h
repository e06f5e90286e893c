#pragma once

// How a target runs paged attention. nvcc reads this too.

#include <vector>

#include "runtime/core/step.h"
#include "runtime/kernels/paged_problem.h"

namespace partita::selftest {

struct PagedRoute {
  DType type;
  int width;
  // The problem's elements are of `type`.
  void (*queue)(const kernels::PagedAttention<void>& problem, float* scratch, void* stream);
  bool isCapped = false;  // It takes the problems with a soft cap, and no others.
};

// Defined by paged_route.cu, for the CPU too.
std::vector<PagedRoute> pagedRoutes();

}  // namespace partita::selftest

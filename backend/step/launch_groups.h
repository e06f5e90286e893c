#pragma once

// Decides which kernels share a launch.

#include "backend/backend.h"
#include "backend/emit/printer.h"

namespace partita::backend {

// Equal kernels on other buffers, which do not depend on each other.
struct LaunchGroup {
  std::vector<Kernel> kernels;
  KernelSource source;
  std::string name;
};

// By the place in the graph's order at which each runs. A kernel only ever moves to an earlier one.
std::map<int64_t, LaunchGroup> groupLaunches(LocalGraph& graph, const Options& options);

}  // namespace partita::backend

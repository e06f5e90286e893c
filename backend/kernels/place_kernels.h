#pragma once

#include "backend/kernels/kernel.h"

namespace partita::backend {

struct PlacedKernel {
  Kernel kernel;
  std::string name;
  bool isOnlyEvaluated = false, isInPlace = false;
  const RoutedRows* rows = nullptr;  // If it writes nothing else.
};

// Fuses, builds and merges the kernels of a graph whose calls are prepared. They come finished, by
// the place in the graph's order at which each runs.
std::map<int64_t, PlacedKernel> placeKernels(LocalGraph& graph, bool fuses, bool trains);

}  // namespace partita::backend

#pragma once

// How a target runs recurrent layers, sorts and scatters. nvcc reads this too.

#include <vector>

#include "runtime/core/step.h"
#include "runtime/kernels/recurrence.h"
#include "runtime/kernels/scattering.h"
#include "runtime/kernels/sorting.h"

namespace partita::selftest {

struct RecurrentRoute {
  Cell cell;
  DType type;
  // Forward, and then backward if the gates are saved.
  void (*queue)(runtime::Step&, const kernels::Recurrence&, const kernels::RecurrentArrays<void>&,
                const kernels::RecurrentGradientArrays<void>&, float* scratch);
};

struct SortRoute {
  DType type;
  void (*queue)(runtime::Step&, const kernels::Sorting&, const void* in, int64_t* out,
                int32_t* scratch);
};

struct ScatterRoute {
  Reduction reduction;
  DType type;  // Floats give f32.
  void (*queue)(runtime::Step&, const kernels::Scattering&, const void* updates,
                const int64_t* indices, void* out);
};

// Defined by sequence_routes.cu, for the CPU too.
std::vector<RecurrentRoute> recurrentRoutes();
std::vector<SortRoute> sortRoutes();
std::vector<ScatterRoute> scatterRoutes();

}  // namespace partita::selftest

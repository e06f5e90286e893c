#pragma once

// How a CUDA kernel is launched. cuda.cuh defines launchGrid, and so does its twin.

#include <cstdint>

namespace partita::kernels {

enum class Start {
  InTurn,
  // From sm_90 on, it may start before the kernel in front of it has ended. See
  // awaitEarlierKernels.
  Early,
  // Early, and with all the shared memory, since kernels that divide that alike can run together.
  Beside,
};

// Only a kernel of up to this many blocks gains by letting the next one start while it runs.
constexpr unsigned kBriefBlocks = 256;

struct Grid {
  int64_t blocks = 0;
  int threads = 0;
  Start start = Start::InTurn;
  int sharedBytes = 0;  // More than the kernel declares. Only for Start::Beside.
};

template <class... Parameters, class... Arguments>
void launchGrid(void (*kernel)(Parameters...), const Grid& grid, void* stream,
                const Arguments&... arguments);

template <class Kernel, class... Arguments>
void launch(Kernel kernel, int64_t blocks, int threads, void* stream,
            const Arguments&... arguments) {
  launchGrid(kernel, Grid{blocks, threads}, stream, arguments...);
}

template <class Kernel, class... Arguments>
void launchEarly(Kernel kernel, int64_t blocks, int threads, void* stream,
                 const Arguments&... arguments) {
  launchGrid(kernel, Grid{blocks, threads, Start::Early}, stream, arguments...);
}

}  // namespace partita::kernels

// The CUDA form of lookup_step.cc.

#include "runtime/core/step.h"
#include "runtime/kernels/reduce.cuh"

namespace partita::kernels {

// A warp for each row; its lanes are the row's 3 x columns elements.
__global__ void __launch_bounds__(256)
    lookUp(const bf16* __restrict__ table, const int32_t* __restrict__ ids,
           const int32_t* __restrict__ mask, float* __restrict__ embedded,
           float* __restrict__ partial, int64_t* fault, int rows, int columns) {
  const int row = threadIdx.x / 32, lane = threadIdx.x % 32;
  if (row >= rows) return;
  float value = 0;
  if (lane < 3 * columns) {
    const int at = row * 3 + lane / columns, column = lane % columns;
    value = float(table[checkedIndex(ids[at], 7, false, fault) * columns + column]) * mask[at];
    embedded[at * 8 + column] = value;
  }
  value = rowReduce<32>(value, Sum{});
  if (lane == 0) partial[row] = value;
}

}  // namespace partita::kernels

void partita::runtime::runStep(Step& step) {
  const auto at = [&](int64_t offset) -> void* { return step.activations() + offset; };
  const int64_t rows = step.sliceSize(4, {0});
  kernels::launch(kernels::lookUp, 1, 256, step.stream(), static_cast<void*>(step.weights()), at(0),
                  at(256), at(512), at(1024), at(1536), rows, step.sliceSize(5, {1}));
  step.allReduce({1}, DType::F32, Reduction::Sum, rows, at(1024), at(1280));
}

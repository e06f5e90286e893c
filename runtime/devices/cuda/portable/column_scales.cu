#include "runtime/devices/cuda/portable/launching.cuh"
#include "runtime/devices/cuda/portable/narrow_products.h"

namespace partita::runtime {
namespace {

// The scales lie far apart, so a thread reads its own once for several rows.
constexpr int kLanes = 4, kRows = 8;

template <class T>
__global__ void __launch_bounds__(kThreads)
    scaleKernel(const Matmul p, const std::byte* firstScale, T* out, int64_t count) {
  const int64_t at = int64_t{blockIdx.x} * kThreads + threadIdx.x, across = p.n / kLanes;
  if (at >= count) return;
  const int64_t column = at % across * kLanes, entry = at / across % p.batch;
  const int64_t firstRow = at / across / p.batch * kRows;
  float scales[kLanes];
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    scales[lane] = *reinterpret_cast<const float*>(firstScale + entry * p.strideB +
                                                   (column + lane) * p.pitchB);
  }
  for (int64_t row = firstRow; row < kernels::minimum<int64_t>(firstRow + kRows, p.m); ++row) {
    T* sums = out + entry * p.strideOut + row * p.pitchOut + column;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane)
      sums[lane] = static_cast<T>(static_cast<float>(sums[lane]) * scales[lane]);
  }
}

}  // namespace

void launchColumnScales(const Product& product, void* stream) {
  const Matmul& p = product.problem;
  const int64_t count = p.batch * ceilDiv(p.m, kRows) * (p.n / kLanes);
  if (count == 0) return;
  visitFloatType(p.outType(), [&](auto element) {
    using T = decltype(element);
    kernels::launch(scaleKernel<T>, ceilDiv(count, kThreads), kThreads, stream, p,
                    product.b + p.narrowB.codeBytes(), reinterpret_cast<T*>(product.out), count);
  });
}

}  // namespace partita::runtime

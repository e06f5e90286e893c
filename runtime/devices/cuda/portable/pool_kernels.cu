// A thread has a few neighbouring columns of one place of the result. A spread gathers from the
// windows around its place.

#include <cmath>

#include "runtime/devices/cuda/portable/convolution_kernels.h"
#include "runtime/devices/cuda/portable/launching.cuh"
#include "runtime/kernels/pool_windows.h"

namespace partita::runtime {
namespace {

using kernels::launch;
using kernels::loadVector;
using kernels::PoolWindows;
using kernels::Vector;
using Kind = Pool::Kind;

// Which place of the result an offset is, and where its columns start in the array that is read.
struct Item {
  __device__ __forceinline__ Item(int64_t at, int64_t inner, int written, int read) {
    const int64_t row = at / inner, entry = row / written;
    place = static_cast<int>(row - entry * written);
    first = entry * read * inner + (at - row * inner);
  }

  int place;
  int64_t first;
};

template <class T, int kLanes>
__device__ __forceinline__ void storeScaled(T* out, const Vector<float, kLanes>& values,
                                            float scale) {
  Vector<T, kLanes> rounded;
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) rounded[lane] = T(values[lane] * scale);
  kernels::storeVector(out, rounded);
}

// For MaxSpread it writes the winners, in 32 bits.
template <class T, int kLanes>
__global__ void __launch_bounds__(kThreads)
    reduceKernel(const PoolWindows windows, Kind kind, int64_t count, int64_t inner, float scale,
                 const T* __restrict__ in, void* out) {
  for (int64_t at = firstItem() * kLanes; at < count; at += itemStride() * kLanes) {
    const Item item(at, inner, windows.outputs, windows.inputs);
    Vector<float, kLanes> results;
    Vector<int32_t, kLanes> winners;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      results[lane] = kind == Kind::Sum ? 0 : -INFINITY;
      winners[lane] = -1;
    }
    windows.forEachElement(item.place, [&](int place) {
      const Vector<T, kLanes> values = loadVector<kLanes>(in + item.first + place * inner);
      if (kind == Kind::Sum) return addTo(results, values);
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        const auto value = static_cast<float>(values[lane]);
        if (winners[lane] >= 0 && !kernels::beats(value, results[lane])) continue;
        results[lane] = value;
        winners[lane] = place;
      }
    });
    if (kind == Kind::MaxSpread) {
      kernels::storeVector(static_cast<int32_t*>(out) + at, winners);
    } else if (kind == Kind::ArgMax) {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane)
        static_cast<int64_t*>(out)[at + lane] = winners[lane];
    } else {
      storeScaled(static_cast<T*>(out) + at, results, kind == Kind::Sum ? scale : 1);
    }
  }
}

template <class T, int kLanes>
__global__ void __launch_bounds__(kThreads)
    spreadKernel(const PoolWindows windows, int64_t count, int64_t inner, float scale,
                 const T* __restrict__ in, const int32_t* __restrict__ winners,
                 T* __restrict__ out) {
  for (int64_t at = firstItem() * kLanes; at < count; at += itemStride() * kLanes) {
    const Item item(at, inner, windows.inputs, windows.outputs);
    Vector<float, kLanes> sums = {};
    windows.forEachWindow(item.place, [&](int window) {
      const int64_t from = item.first + window * inner;
      const Vector<T, kLanes> parts = loadVector<kLanes>(in + from);
      if (winners == nullptr) return addTo(sums, parts);
      const Vector<int32_t, kLanes> places = loadVector<kLanes>(winners + from);
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        if (places[lane] == item.place) sums[lane] += static_cast<float>(parts[lane]);
      }
    });
    storeScaled(out + at, sums, winners == nullptr ? scale : 1);
  }
}

template <class T, int kLanes>
void launchInLanes(const Pool& p, const void* in, const void* compared, int32_t* winners, void* out,
                   void* stream) {
  const PoolWindows windows(p.windows, p.isAdaptive);
  const int64_t inputs = p.outer * windows.inputs * p.inner;
  const int64_t outputs = p.outer * windows.outputs * p.inner;
  const bool findsWinners = p.kind == Kind::MaxSpread;
  if (p.kind != Kind::Spread) {
    launch(reduceKernel<T, kLanes>, blocksFor(outputs / kLanes), kThreads, stream, windows, p.kind,
           outputs, p.inner, p.scale, findsWinners ? compared : in, findsWinners ? winners : out);
  }
  if (p.kind == Kind::Spread || findsWinners) {
    launch(spreadKernel<T, kLanes>, blocksFor(inputs / kLanes), kThreads, stream, windows, inputs,
           p.inner, p.scale, in, winners, out);
  }
}

}  // namespace

void launchPool(const Pool& problem, const void* in, const void* compared, int32_t* winners,
                void* out, void* stream) {
  visitFloatType(problem.type, [&](auto element) {
    using T = decltype(element);
    constexpr int kLanes = kVectorBytes / sizeof(T);
    const bool isAligned = suitsVectors({in, compared, out}, problem.inner * sizeof(T));
    (isAligned ? launchInLanes<T, kLanes> : launchInLanes<T, 1>)(problem, in, compared, winners,
                                                                 out, stream);
  });
}

}  // namespace partita::runtime

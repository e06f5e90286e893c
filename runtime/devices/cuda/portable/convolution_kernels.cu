// A warp sums each element of the result. Its lanes share out the channels, the filters or the
// windows of the whole batch.

#include "runtime/core/convolution_sizes.h"
#include "runtime/devices/cuda/portable/convolution_kernels.h"
#include "runtime/devices/cuda/portable/launching.cuh"
#include "runtime/kernels/reduce.cuh"

namespace partita::runtime {
namespace {

using kernels::kWarpSize;
using kernels::launch;
using Gives = Convolution::Gives;

constexpr int64_t kNone = -1;

struct Geometry {
  // The input's place that a window's tap lies on.
  __device__ __forceinline__ int64_t placeOf(int64_t window, int64_t tap) const {
    int64_t place = 0, pitch = 1;
#pragma unroll
    for (int at = kWindowAxes - 1; at >= 0; --at) {
      const WindowAxis& axis = p.windows.axes[at];
      const int64_t along =
          window % axis.output * axis.stride + tap % axis.taps * axis.dilation - axis.pad;
      if (along < 0 || along >= axis.input) return kNone;
      place += along * pitch;
      pitch *= axis.input;
      window /= axis.output;
      tap /= axis.taps;
    }
    return place;
  }

  // The reverse.
  __device__ __forceinline__ int64_t windowOf(int64_t place, int64_t tap) const {
    int64_t window = 0, pitch = 1;
#pragma unroll
    for (int at = kWindowAxes - 1; at >= 0; --at) {
      const WindowAxis& axis = p.windows.axes[at];
      const int64_t start = place % axis.input + axis.pad - tap % axis.taps * axis.dilation;
      if (start < 0 || start % axis.stride != 0 || start / axis.stride >= axis.output) return kNone;
      window += start / axis.stride * pitch;
      pitch *= axis.output;
      place /= axis.input;
      tap /= axis.taps;
    }
    return window;
  }

  // Offsets, in which `filter` counts through all groups.
  __device__ __forceinline__ int64_t inInput(int64_t row, int64_t place, int64_t group) const {
    return ((row * inputs + place) * p.groups + group) * p.channels;
  }
  __device__ __forceinline__ int64_t inWeight(int64_t filter, int64_t channel, int64_t tap) const {
    return filter * p.channels * taps +
           (p.weightChannelsLast ? tap * p.channels + channel : channel * taps + tap);
  }

  Convolution p;
  int64_t inputs, outputs, taps, allFilters;
};

template <class T>
__device__ __forceinline__ float times(T a, T b) {
  return static_cast<float>(a) * static_cast<float>(b);
}

template <class T>
__device__ __forceinline__ float shareOfOutput(const Geometry& g, int64_t at, int lane,
                                               const T* input, const T* weight) {
  const int64_t filter = at % g.allFilters, window = at / g.allFilters;
  float sum = 0;
  for (int64_t term = lane; term < g.taps * g.p.channels; term += kWarpSize) {
    const int64_t tap = term / g.p.channels, channel = term % g.p.channels;
    const int64_t place = g.placeOf(window % g.outputs, tap);
    if (place == kNone) continue;
    sum += times(input[g.inInput(window / g.outputs, place, filter / g.p.filters) + channel],
                 weight[g.inWeight(filter, channel, tap)]);
  }
  return sum;
}

template <class T>
__device__ __forceinline__ float shareOfInput(const Geometry& g, int64_t at, int lane,
                                              const T* output, const T* weight) {
  const int64_t channel = at % g.p.channels, group = at / g.p.channels % g.p.groups;
  const int64_t place = at / g.p.channels / g.p.groups;
  float sum = 0;
  for (int64_t term = lane; term < g.taps * g.p.filters; term += kWarpSize) {
    const int64_t tap = term / g.p.filters, filter = group * g.p.filters + term % g.p.filters;
    const int64_t window = g.windowOf(place % g.inputs, tap);
    if (window == kNone) continue;
    sum += times(output[(place / g.inputs * g.outputs + window) * g.allFilters + filter],
                 weight[g.inWeight(filter, channel, tap)]);
  }
  return sum;
}

template <class T>
__device__ __forceinline__ float shareOfWeight(const Geometry& g, int64_t at, int lane,
                                               const T* input, const T* output) {
  const int64_t filter = at / (g.p.channels * g.taps), within = at % (g.p.channels * g.taps);
  const int64_t channel = g.p.weightChannelsLast ? within % g.p.channels : within / g.taps;
  const int64_t tap = g.p.weightChannelsLast ? within / g.p.channels : within % g.taps;
  float sum = 0;
  for (int64_t window = lane; window < g.p.batch * g.outputs; window += kWarpSize) {
    const int64_t place = g.placeOf(window % g.outputs, tap);
    if (place == kNone) continue;
    sum += times(input[g.inInput(window / g.outputs, place, filter / g.p.filters) + channel],
                 output[window * g.allFilters + filter]);
  }
  return sum;
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    convolveKernel(const Geometry g, int64_t count, const T* __restrict__ a,
                   const T* __restrict__ b, void* out) {
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  for (int64_t at = firstItem() / kWarpSize; at < count; at += itemStride() / kWarpSize) {
    const float share = g.p.gives == Gives::Output  ? shareOfOutput(g, at, lane, a, b)
                        : g.p.gives == Gives::Input ? shareOfInput(g, at, lane, a, b)
                                                    : shareOfWeight(g, at, lane, a, b);
    const float sum = kernels::rowReduce<kWarpSize>(share, kernels::Sum{});
    if (lane != 0) continue;
    if (g.p.accumulates) {
      static_cast<float*>(out)[at] += sum;
    } else if (g.p.isWide) {
      static_cast<float*>(out)[at] = sum;
    } else {
      static_cast<T*>(out)[at] = T(sum);
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    widenKernel(int64_t count, bool accumulates, const T* __restrict__ in,
                float* __restrict__ out) {
  for (int64_t at = firstItem(); at < count; at += itemStride()) {
    out[at] = static_cast<float>(in[at]) + (accumulates ? out[at] : 0);
  }
}

}  // namespace

void launchConvolution(const Convolution& problem, const void* a, const void* b, void* out,
                       void* stream) {
  const Windows& windows = problem.windows;
  const Geometry geometry{problem, windows.inputs(), windows.outputs(), windows.taps(),
                          problem.groups * problem.filters};
  const int64_t count = resultCountOf(problem);
  visitFloatType(problem.type, [&](auto element) {
    launch(convolveKernel<decltype(element)>, blocksFor(count * kWarpSize), kThreads, stream,
           geometry, count, a, b, out);
  });
}

void launchWidening(DType type, int64_t count, bool accumulates, const void* in, float* out,
                    void* stream) {
  visitFloatType(type, [&](auto element) {
    launch(widenKernel<decltype(element)>, blocksFor(count), kThreads, stream, count, accumulates,
           in, out);
  });
}

}  // namespace partita::runtime

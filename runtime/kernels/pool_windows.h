#pragma once

// Which elements a pool's windows hold, for both targets.

#include <cstdlib>

#include "base/program/windows.h"
#include "base/support/error.h"

#ifdef __CUDACC__
#define PARTITA_FOR_POOLS __device__ __forceinline__
#else
#define PARTITA_FOR_POOLS inline __attribute__((always_inline))
#endif

namespace partita::kernels {

// first, first + step... below `end`.
struct Run {
  int first, end, step;
};

// What overlaps one of `parts` equal parts of `whole`.
PARTITA_FOR_POOLS Run shareOf(int64_t part, int parts, int whole) {
  return {static_cast<int>(part * whole / parts),
          static_cast<int>(((part + 1) * whole + parts - 1) / parts), 1};
}

struct PoolAxis {
  int input, output, taps, stride, dilation, pad;
  bool isAdaptive;

  PARTITA_FOR_POOLS Run elementsOf(int window) const {
    if (isAdaptive) return shareOf(window, output, input);
    int first = window * stride - pad;
    const int end = first + (taps - 1) * dilation + 1;
    if (first < 0) first += (dilation - 1 - first) / dilation * dilation;
    return {first, end < input ? end : input, dilation};
  }

  // Those whose first and last taps lie around the element.
  PARTITA_FOR_POOLS Run windowsAround(int element) const {
    if (isAdaptive) return shareOf(element, input, output);
    const int last = element + pad, first = last - (taps - 1) * dilation;
    const int end = last < 0 ? 0 : last / stride + 1;
    return {first <= 0 ? 0 : (first + stride - 1) / stride, end < output ? end : output, 1};
  }

  // For a window around the element.
  PARTITA_FOR_POOLS bool holds(int window, int element) const {
    return isAdaptive || dilation == 1 || (element + pad - window * stride) % dilation == 0;
  }
};

// Places count through a flattened space.
struct PoolWindows {
  PoolWindows(const Windows& windows, bool isAdaptive)
      : inputs(static_cast<int>(windows.inputs())), outputs(static_cast<int>(windows.outputs())) {
    if (windows.inputs() > kMostPlaces || windows.outputs() > kMostPlaces) refuseSize();
    for (int at = 0; at < kWindowAxes; ++at) {
      const auto [input, output, taps, stride, dilation, pad] = windows.axes[at];
      if (output * stride + taps * dilation + std::abs(pad) > kMostPlaces) refuseSize();
      axes[at] = {int(input),    int(output), int(taps), int(stride),
                  int(dilation), int(pad),    isAdaptive};
    }
  }

  // In row-major order.
  template <class Visit>
  PARTITA_FOR_POOLS void forEachElement(int window, const Visit& visit) const {
    const int row = window / axes[2].output;
    const Run deep = axes[0].elementsOf(row / axes[1].output);
    const Run down = axes[1].elementsOf(row % axes[1].output);
    const Run across = axes[2].elementsOf(window % axes[2].output);
    for (int z = deep.first; z < deep.end; z += deep.step) {
      for (int y = down.first; y < down.end; y += down.step) {
        const int start = (z * axes[1].input + y) * axes[2].input;
        for (int x = across.first; x < across.end; x += across.step) visit(start + x);
      }
    }
  }

  template <class Visit>
  PARTITA_FOR_POOLS void forEachWindow(int element, const Visit& visit) const {
    const int row = element / axes[2].input;
    const int z = row / axes[1].input, y = row % axes[1].input, x = element % axes[2].input;
    const Run deep = axes[0].windowsAround(z), down = axes[1].windowsAround(y);
    const Run across = axes[2].windowsAround(x);
    for (int i = deep.first; i < deep.end; ++i) {
      for (int j = down.first; j < down.end; ++j) {
        if (!axes[0].holds(i, z) || !axes[1].holds(j, y)) continue;
        for (int k = across.first; k < across.end; ++k) {
          if (axes[2].holds(k, x)) visit((i * axes[1].output + j) * axes[2].output + k);
        }
      }
    }
  }

  PoolAxis axes[kWindowAxes];
  int inputs, outputs;

 private:
  static constexpr int64_t kMostPlaces = int64_t{1} << 30;
  [[noreturn]] static void refuseSize() { fail("cannot pool a space of over 2^30 elements"); }
};

// The first largest value wins, or the last NaN.
PARTITA_FOR_POOLS bool beats(float value, float best) { return (value > best) | (value != value); }

}  // namespace partita::kernels

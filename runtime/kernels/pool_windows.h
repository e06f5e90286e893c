#pragma once

// Which elements a pool's windows hold, for both targets.

#include "base/program/windows.h"

#ifdef __CUDACC__
#define PARTITA_FOR_POOLS __device__ __forceinline__
#else
#define PARTITA_FOR_POOLS inline __attribute__((always_inline))
#endif

namespace partita::kernels {

// first, first + step... below `end`.
template <class Int>
struct Run {
  Int first, end, step;
};

// A pool's axis, in integers that can hold the product of any two of its numbers.
template <class Int>
struct PoolAxis {
  Int input, output, taps, stride, dilation, pad;
  bool isAdaptive;

  PARTITA_FOR_POOLS Run<Int> elementsOf(Int window) const {
    if (isAdaptive) {
      return {window * input / output, ((window + 1) * input + output - 1) / output, 1};
    }
    Int first = window * stride - pad;
    const Int end = first + (taps - 1) * dilation + 1;
    if (first < 0) first += (dilation - 1 - first) / dilation * dilation;
    return {first, end < input ? end : input, dilation};
  }

  // Those whose first and last taps lie around the element.
  PARTITA_FOR_POOLS Run<Int> windowsAround(Int element) const {
    if (isAdaptive) {
      return {element * output / input, ((element + 1) * output + input - 1) / input, 1};
    }
    const Int last = element + pad, first = last - (taps - 1) * dilation;
    const Int end = last < 0 ? 0 : last / stride + 1;
    return {first <= 0 ? 0 : (first + stride - 1) / stride, end < output ? end : output, 1};
  }

  // For a window around the element.
  PARTITA_FOR_POOLS bool holds(Int window, Int element) const {
    return isAdaptive || dilation == 1 || (element + pad - window * stride) % dilation == 0;
  }
};

// Places count through a flattened space.
template <class Int>
struct PoolWindows {
  PoolWindows(const Windows& windows, bool isAdaptive)
      : inputs(static_cast<Int>(windows.inputs())), outputs(static_cast<Int>(windows.outputs())) {
    for (int at = 0; at < kWindowAxes; ++at) {
      const auto [input, output, taps, stride, dilation, pad] = windows.axes[at];
      axes[at] = {Int(input),    Int(output), Int(taps), Int(stride),
                  Int(dilation), Int(pad),    isAdaptive};
    }
  }

  // In row-major order.
  template <class Visit>
  PARTITA_FOR_POOLS void forEachElement(Int window, const Visit& visit) const {
    const Int row = window / axes[2].output;
    const Run<Int> deep = axes[0].elementsOf(row / axes[1].output);
    const Run<Int> down = axes[1].elementsOf(row % axes[1].output);
    const Run<Int> across = axes[2].elementsOf(window % axes[2].output);
    for (Int z = deep.first; z < deep.end; z += deep.step) {
      for (Int y = down.first; y < down.end; y += down.step) {
        const Int start = (z * axes[1].input + y) * axes[2].input;
        for (Int x = across.first; x < across.end; x += across.step) visit(start + x);
      }
    }
  }

  template <class Visit>
  PARTITA_FOR_POOLS void forEachWindow(Int element, const Visit& visit) const {
    const Int row = element / axes[2].input;
    const Int z = row / axes[1].input, y = row % axes[1].input, x = element % axes[2].input;
    const Run<Int> deep = axes[0].windowsAround(z), down = axes[1].windowsAround(y);
    const Run<Int> across = axes[2].windowsAround(x);
    for (Int i = deep.first; i < deep.end; ++i) {
      for (Int j = down.first; j < down.end; ++j) {
        if (!axes[0].holds(i, z) || !axes[1].holds(j, y)) continue;
        for (Int k = across.first; k < across.end; ++k) {
          if (axes[2].holds(k, x)) visit((i * axes[1].output + j) * axes[2].output + k);
        }
      }
    }
  }

  PoolAxis<Int> axes[kWindowAxes];
  Int inputs, outputs;
};

// The first largest value wins, or the last NaN.
PARTITA_FOR_POOLS bool beats(float value, float best) { return (value > best) | (value != value); }

}  // namespace partita::kernels

#pragma once

// A convolution's arrays, as oneDNN and cuDNN both have them described.

#include <array>
#include <span>
#include <vector>

#include "runtime/core/convolution_calls.h"

namespace partita::runtime {

// The operands, and then the result.
template <class T>
std::array<T, 3> inOrderOfCall(Convolution::Gives gives, const T& input, const T& weight,
                               const T& output) {
  if (gives == Convolution::Gives::Output) return {input, weight, output};
  if (gives == Convolution::Gives::Input) return {output, weight, input};
  return {input, output, weight};
}

// Then the result has no elements, or is all zeros.
inline bool isEmpty(const Convolution& of) {
  return of.batch == 0 || of.groups == 0 || of.channels == 0 || of.filters == 0;
}

inline int64_t resultCountOf(const Convolution& of) {
  return of.groups * inOrderOfCall(of.gives, of.batch * of.windows.inputs() * of.channels,
                                   of.filters * of.channels * of.windows.taps(),
                                   of.batch * of.windows.outputs() * of.filters)[2];
}

// Two or three: the libraries' best kernels are for images.
inline std::span<const WindowAxis> usedAxes(const Windows& windows) {
  return std::span(windows.axes).subspan(windows.axes[0] == WindowAxis() ? 1 : 0);
}

// Padding after the input that gives as many windows: that before it, if it does.
inline int64_t evenPadAfter(const WindowAxis& axis) {
  const int64_t least = axis.padAfter();
  return axis.pad >= least && axis.pad < least + axis.stride ? axis.pad : least > 0 ? least : 0;
}

struct StridedArray {
  std::vector<int64_t> sizes, strides;
};

// [batch, channels, space...], and [filters, a group's channels, taps...].
struct ConvolutionArrays {
  StridedArray input, weight, output;
};

// The weight's first dimension may be two: the groups, and a group's filters.
ConvolutionArrays arraysOf(const Convolution& problem, bool hasGroupDimension);

}  // namespace partita::runtime

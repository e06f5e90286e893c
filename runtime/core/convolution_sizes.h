#pragma once

// A convolution's arrays, as oneDNN and cuDNN both have them described.

#include <array>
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

// For two or three dimensions: the libraries' best kernels are for images.
struct ConvolutionSliding {
  std::vector<int64_t> strides, dilations;
  std::vector<int64_t> before, after;  // Padding. The two are equal wherever they can be.
};
ConvolutionSliding slidingOf(const Windows& windows);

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

#include "runtime/core/convolution_sizes.h"

#include <algorithm>
#include <span>

namespace partita::runtime {
namespace {

std::span<const WindowAxis> usedAxes(const Windows& windows) {
  return std::span(windows.axes).subspan(windows.axes[0] == WindowAxis() ? 1 : 0);
}

StridedArray arrayOf(int64_t outer, int64_t channels, const Windows& windows,
                     int64_t WindowAxis::* extent, bool isChannelsLast) {
  StridedArray array{{outer, channels}, {}};
  for (const WindowAxis& axis : usedAxes(windows)) array.sizes.push_back(axis.*extent);
  array.strides.resize(array.sizes.size());
  int64_t stride = isChannelsLast ? channels : 1;
  for (size_t dim = array.sizes.size() - 1; dim >= 2; --dim) {
    array.strides[dim] = stride;
    stride *= array.sizes[dim];
  }
  array.strides[1] = isChannelsLast ? 1 : stride;
  array.strides[0] = isChannelsLast ? stride : stride * channels;
  return array;
}

}  // namespace

ConvolutionSliding slidingOf(const Windows& windows) {
  ConvolutionSliding sliding;
  for (const WindowAxis& axis : usedAxes(windows)) {
    const int64_t least = axis.padAfter();
    const bool mayBeEven = axis.pad >= least && axis.pad < least + axis.stride;
    sliding.strides.push_back(axis.stride);
    sliding.dilations.push_back(axis.dilation);
    sliding.before.push_back(axis.pad);
    sliding.after.push_back(mayBeEven ? axis.pad : std::max<int64_t>(least, 0));
  }
  return sliding;
}

ConvolutionArrays arraysOf(const Convolution& problem, bool hasGroupDimension) {
  const int64_t groups = problem.groups, filters = groups * problem.filters;
  const Windows& windows = problem.windows;
  ConvolutionArrays arrays{
      arrayOf(problem.batch, groups * problem.channels, windows, &WindowAxis::input, true),
      arrayOf(filters, problem.channels, windows, &WindowAxis::taps, problem.weightChannelsLast),
      arrayOf(problem.batch, filters, windows, &WindowAxis::output, true)};
  if (hasGroupDimension) {
    auto& [sizes, strides] = arrays.weight;
    sizes[0] = problem.filters;
    sizes.insert(sizes.begin(), groups);
    strides.insert(strides.begin(), problem.filters * strides[0]);
  }
  return arrays;
}

}  // namespace partita::runtime

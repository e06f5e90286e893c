#pragma once

// Convolutions of [batch, channels, space...].

#include "compiler/import/arrays/windows.h"

namespace partita::arrays {

struct Convolution {
  // The weight is [results, a group's channels, kernel...], or if it is transposed
  // [channels, a group's results, kernel...]. Refuses one that does not fit.
  Convolution(Array x, Array weight, int64_t groups, bool isTransposed);

  // The slidings of a transposed one go over the result.
  Outcome build(const Slidings& slidings, const std::optional<Array>& bias) const;
  // With its kernel, and its size or else its count.
  Sliding slidingAlong(size_t axis) const;
  size_t axes() const { return x.shape.size() - 2; }

  Array x, weight;
  int64_t groups;
  bool isTransposed;
};

}  // namespace partita::arrays

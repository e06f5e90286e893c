#pragma once

// A grid is [batch, space..., coordinates]. Its coordinates go from -1 to 1, the last axis's first.

#include "compiler/import/arrays/array.h"

namespace partita::arrays {

struct GridSampling {
  enum class Mode { Linear, Nearest, Cubic };
  enum class Outside { Zeros, Border, Reflection };

  Mode mode = Mode::Linear;
  Outside outside = Outside::Zeros;
  bool alignsCorners = false;  // -1 and 1 are the middles of the outer elements, not their edges.
};

// Of [batch, channels, space...].
Array sampled(const Array& x, const Array& grid, const GridSampling& how);

// `transforms` is [batch, axes, axes + 1], and `size` is an image's shape.
Array affineGrid(const Array& transforms, const Shape& size, bool alignsCorners);

}  // namespace partita::arrays

#pragma once

// Resizing, one dimension after another, and moving pixels between space and channels.

#include "compiler/import/arrays/array.h"

namespace partita::arrays {

// What a sample weighs, by its distance in elements.
struct Filter {
  enum class Kind { Linear, Cubic, Lanczos };

  double radius() const { return kind == Kind::Linear ? 1 : kind == Kind::Cubic ? 2 : 3; }
  double at(double distance) const;

  Kind kind = Kind::Linear;
  double cubicSlope = -0.75;  // At a distance of 1.
  double stretch = 1;         // Above 1, it blurs against aliasing.
  // Whether samples beyond the ends are left out. Otherwise they repeat the nearest element.
  bool dropsOutside = false;
};

// Says where in the input an element of the result lies.
using Source = llvm::function_ref<double(int64_t)>;

// `source` gives whole numbers here. Those beyond the ends mean the ends.
Array resizedToNearest(const Array& x, int64_t dim, int64_t size, Source source);
Array resized(const Array& x, int64_t dim, int64_t size, Source source, const Filter& filter);

// Calls `resize` with each of `dims`, on the tensor with its channels last if they are not resized.
Array resizedAlong(const Array& x, const Dims& dims,
                   llvm::function_ref<Array(const Array&, int64_t dim, size_t index)> resize);

// Of [..., channels, height, width]. The squares of pixels are the inner part of the channels, or
// the outer one.
enum class Squares { Inner, Outer };
Array depthToSpace(const Array& x, int64_t side, Squares squares);
Array spaceToDepth(const Array& x, int64_t side, Squares squares);

}  // namespace partita::arrays

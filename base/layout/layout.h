#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "base/layout/dtype.h"
#include "base/layout/shape.h"

namespace partita {

// Mesh axes, most significant first.
using Axes = std::vector<int>;

// Ranks fill the mesh in row-major order, so the last axes join the nearest devices.
struct Mesh {
  Shape sizes;

  int64_t deviceCount() const { return elementCount(sizes); }
  Axes allAxes() const;
  // How many slices the axes make.
  int64_t size(const Axes& axes) const;
  // Which of those slices `rank` holds.
  int64_t index(int64_t rank, const Axes& axes) const;
  // The rank that differs from `rank` only along `axes` and holds slice `index`.
  int64_t peer(int64_t rank, const Axes& axes, int64_t index) const;

  bool operator==(const Mesh&) const = default;
};

// How a tensor lies on a mesh. Along an axis that is not named, ranks hold copies.
struct Layout {
  std::vector<Axes> dims;
  // Ranks along these axes hold parts that `reduction` has yet to combine. Ascending.
  Axes partial;
  Reduction reduction = Reduction::Sum;

  static Layout whole(size_t rank) { return {std::vector<Axes>(rank), {}, Reduction::Sum}; }
  Layout reduced() const { return {dims, {}, Reduction::Sum}; }
  // The axes that split a dimension or hold parts.
  Axes usedAxes() const;

  auto operator<=>(const Layout&) const = default;
};

Box localBox(const Mesh& mesh, const Layout& layout, const Shape& shape, int64_t rank);
Shape largestLocalShape(const Mesh& mesh, const Layout& layout, const Shape& shape);

// Whether `rank` is the first of the ranks that hold copies of its slice.
bool isFirstCopy(const Mesh& mesh, const Layout& layout, int64_t rank);

// In a permute, the ranks of a group trade places: the slice at position i along `from` goes to
// position i along `to`. Both name the same axes.
int64_t permuteSource(const Mesh& mesh, const Axes& from, const Axes& to, int64_t rank);
int64_t permuteTarget(const Mesh& mesh, const Axes& from, const Axes& to, int64_t rank);

}  // namespace partita

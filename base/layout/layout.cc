#include "base/layout/layout.h"

#include <algorithm>
#include <numeric>

namespace partita {
namespace {

int64_t strideOf(const Mesh& mesh, int axis) {
  int64_t stride = 1;
  for (size_t inner = axis + 1; inner < mesh.sizes.size(); ++inner) stride *= mesh.sizes[inner];
  return stride;
}

}  // namespace

Axes Mesh::allAxes() const {
  Axes axes(sizes.size());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

int64_t Mesh::size(const Axes& axes) const {
  int64_t count = 1;
  for (int axis : axes) count *= sizes[axis];
  return count;
}

int64_t Mesh::index(int64_t rank, const Axes& axes) const {
  int64_t index = 0;
  for (int axis : axes) index = index * sizes[axis] + rank / strideOf(*this, axis) % sizes[axis];
  return index;
}

int64_t Mesh::peer(int64_t rank, const Axes& axes, int64_t index) const {
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    const int64_t stride = strideOf(*this, *axis);
    rank += (index % sizes[*axis] - rank / stride % sizes[*axis]) * stride;
    index /= sizes[*axis];
  }
  return rank;
}

Axes Layout::usedAxes() const {
  Axes used = partial;
  for (const Axes& axes : dims) used.insert(used.end(), axes.begin(), axes.end());
  return used;
}

Box localBox(const Mesh& mesh, const Layout& layout, const Shape& shape, int64_t rank) {
  Box box(shape.size());
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const Axes& axes = layout.dims[dim];
    box[dim] = sliceOf(shape[dim], mesh.size(axes), mesh.index(rank, axes));
  }
  return box;
}

Shape largestLocalShape(const Mesh& mesh, const Layout& layout, const Shape& shape) {
  Shape local(shape.size());
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    local[dim] = ceilDiv(shape[dim], mesh.size(layout.dims[dim]));
  }
  return local;
}

bool isFirstCopy(const Mesh& mesh, const Layout& layout, int64_t rank) {
  const Axes used = layout.usedAxes();
  return std::ranges::all_of(mesh.allAxes(), [&](int axis) {
    return std::ranges::find(used, axis) != used.end() || mesh.index(rank, {axis}) == 0;
  });
}

int64_t permuteSource(const Mesh& mesh, const Axes& from, const Axes& to, int64_t rank) {
  return mesh.peer(rank, from, mesh.index(rank, to));
}

int64_t permuteTarget(const Mesh& mesh, const Axes& from, const Axes& to, int64_t rank) {
  return mesh.peer(rank, to, mesh.index(rank, from));
}

}  // namespace partita

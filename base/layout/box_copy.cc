#include "base/layout/box_copy.h"

#include <cstring>

namespace partita {

void forEachRun(const Shape& shape, const Box& box,
                const std::function<void(int64_t first, int64_t count)>& visit) {
  const Shape extents = shapeOf(box);
  const int64_t total = elementCount(extents);
  if (total == 0) return;

  // A run covers the trailing whole dimensions and the one before them.
  size_t outerDims = shape.size();
  int64_t run = 1;
  while (outerDims > 0) {
    --outerDims;
    run *= extents[outerDims];
    if (extents[outerDims] != shape[outerDims]) break;
  }

  const Shape strides = rowMajorStrides(shape);
  int64_t first = 0;
  for (size_t dim = 0; dim < shape.size(); ++dim) first += box[dim].begin * strides[dim];
  Shape index(outerDims, 0);
  for (int64_t done = 0; done < total; done += run) {
    visit(first, run);
    for (size_t dim = outerDims; dim-- > 0;) {
      first += strides[dim];
      if (++index[dim] < extents[dim]) break;
      first -= extents[dim] * strides[dim];
      index[dim] = 0;
    }
  }
}

void extractBox(const Shape& shape, const Box& box, int64_t width, const std::byte* whole,
                std::byte* part) {
  forEachRun(shape, box, [&](int64_t first, int64_t count) {
    std::memcpy(part, whole + first * width, count * width);
    part += count * width;
  });
}

void insertBox(const Shape& shape, const Box& box, int64_t width, const std::byte* part,
               std::byte* whole) {
  forEachRun(shape, box, [&](int64_t first, int64_t count) {
    std::memcpy(whole + first * width, part, count * width);
    part += count * width;
  });
}

}  // namespace partita

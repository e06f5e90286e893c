#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "base/layout/shape.h"

namespace partita {

// Some of a tensor's elements: a box over any factors of its shape. They are numbered row-major.
struct Slice {
  Shape factors;
  Box box;

  static Slice whole(int64_t count) { return {{count}, {{0, count}}}; }
  int64_t count() const { return elementCount(shapeOf(box)); }
};

// Supplies `count` of a slice's elements, from its `first`.
using SliceSource = std::function<void(int64_t first, int64_t count, std::byte* into)>;

// Elements that follow each other in two slices, and where they start in each.
struct Overlap {
  int64_t inHeld = 0, inWanted = 0, count = 0;
};

// Visits, in order, what `held` has of the elements `part` of `wanted`. The two are slices of one
// tensor, and their factors need have nothing in common.
void forEachOverlap(const Slice& held, const Slice& wanted, Range part,
                    const std::function<void(const Overlap&)>& visit);

}  // namespace partita

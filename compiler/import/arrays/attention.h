#pragma once

// The parts of attention that is written out. A boolean mask keeps the keys where it is true, and a
// float one is added to their scores.

#include <cmath>

#include "compiler/import/arrays/array.h"

namespace partita::arrays {

// What a mask, or a score, is at a hidden key.
inline Array hiddenValue(const Array& mask) {
  return mask.scalar(isFloat(mask.type) ? -HUGE_VAL : 0);
}

inline Array maskedScores(const Array& scores, const Array& mask) {
  return isFloat(mask.type) ? scores + mask : where(mask, scores, hiddenValue(scores));
}

// [..., heads, m, n] as [..., key heads, group, m, n]. A single head stands for all.
inline Array groupedHeads(const Array& x, int64_t keyHeads) {
  Shape shape = x.shape;
  int64_t& heads = shape.end()[-3];
  if (heads == 1) keyHeads = 1;
  heads /= keyHeads;
  shape.insert(shape.end() - 3, keyHeads);
  return reshape(x, shape);
}

}  // namespace partita::arrays

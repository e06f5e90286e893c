#pragma once

// Negative widths crop.

#include "compiler/import/arrays/array.h"

namespace partita::arrays {

Array padded(const Array& x, int64_t dim, int64_t before, int64_t after, const Array& value);

// What follows 1 2 3: 2 1, or 3 3, or 1 2.
enum class Border { Reflect, Replicate, Wrap };
// The copies are of the whole of `x`, even if its other end is cropped.
Array padded(const Array& x, int64_t dim, int64_t before, int64_t after, Border border);

// Takes off only what the negative widths do, and makes those 0.
Array cropFirst(const Array& x, int64_t dim, int64_t& before, int64_t& after);

}  // namespace partita::arrays

#pragma once

// A panel is a compact copy of an operand's part, with a row for each step along k. gemm reads one
// where it lies.

#include "base/layout/shape.h"

namespace partita::runtime {

constexpr int64_t kPanelDepth = 192;
constexpr int64_t kLineFloats = 16;

// An odd number of cache lines, so that the rows fall in all of a cache's sets.
constexpr int64_t pitchOfPanel(int64_t width) { return roundUp(width, kLineFloats) | kLineFloats; }

}  // namespace partita::runtime

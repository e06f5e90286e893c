#pragma once

// The windows that convolutions and pools slide along a tensor's last dimensions.

#include "base/program/windows.h"
#include "compiler/import/arrays/array.h"

namespace partita::arrays {

// One dimension of space.
struct Sliding {
  int64_t size = 1, kernel = 1, stride = 1, dilation = 1;
  int64_t before = 0, after = 0;  // Padding.
  int64_t count = 1;              // Of windows.

  int64_t span() const { return (kernel - 1) * dilation + 1; }
  // How far the last window reaches past the padding; negative if it stops short.
  int64_t overhang() const { return (count - 1) * stride + span() - (before + size + after); }
  WindowAxis axis() const { return {size, count, kernel, stride, dilation, before}; }

  // Refuses settings that are too small or too large to compute with. The rest call it.
  void check() const;
  // Counts the windows. A pool's only window may overhang by less than a stride.
  enum class Fit { Convolution, Pool, PoolRoundedUp };
  void fit(Fit how);
  // Pads so that a window starts at every stride. One side takes the odd element.
  void padToSame(bool isOddAfter);
  // For a transposed convolution, whose `count` is known. The size grows by `extra`.
  void findSize(int64_t extra);
};
using Slidings = std::vector<Sliding>;

// A translation's result, with the op in it that does the main work.
struct Outcome {
  Array main, result;
};

// Turns each of those dimensions into two: the window, and the place within it.
Array unfolded(Array x, const Slidings& slidings, const Array& padding);
// The transpose: it adds up what overlaps.
Array folded(Array windows, const Slidings& slidings);

// im2col and col2im: [..., channels, space...] and [..., channels x kernel, windows].
Array imageToColumns(const Array& x, const Slidings& slidings);
Array columnsToImage(const Array& columns, const Slidings& slidings);

}  // namespace partita::arrays

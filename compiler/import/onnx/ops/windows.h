#pragma once

// The windows that convolutions and pools slide over [batch, channels, space...].

#include "compiler/import/onnx/call.h"

namespace partita::onnx_import {

// One dimension of space.
struct Sliding {
  int64_t size = 1, kernel = 1, stride = 1, dilation = 1;
  int64_t before = 0, after = 0;  // Padding.
  int64_t count = 1;              // Of windows.

  int64_t span() const { return (kernel - 1) * dilation + 1; }
  // How far the last window reaches past the padding; negative if it stops short.
  int64_t overhang() const { return (count - 1) * stride + span() - (before + size + after); }
};

// A list attribute of `count` numbers from `least` on, which are also the default.
Dims listOf(Call& call, const std::string& name, size_t count, int64_t least);

// From the node's strides, dilations, pads and auto_pad, and a pool's ceil_mode.
std::vector<Sliding> readSlidings(Call& call, const Array& x, const Shape& kernel, bool isPool);

// Negative widths crop.
Array padded(const Array& x, int64_t dim, int64_t before, int64_t after, const Array& value);

// Turns each dimension of space into two: the window, and the place within it.
Array windowsOf(Array x, const std::vector<Sliding>& slidings, const Array& padding);

}  // namespace partita::onnx_import

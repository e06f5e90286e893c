#pragma once

// The attributes of convolutions and pools.

#include "compiler/import/arrays/windows.h"
#include "compiler/import/onnx/call.h"

namespace partita::onnx_import {

// The first operand, which must be [batch, channels, space...].
Array imageOf(Call& call);

// A list attribute of `count` numbers from `least` on, which are also the default.
Dims listOf(Call& call, const std::string& name, size_t count, int64_t least);

// From the node's strides, dilations and pads. The windows are yet to be counted.
Slidings readSlidings(Call& call, llvm::ArrayRef<int64_t> sizes, llvm::ArrayRef<int64_t> kernel);

// Refuses one that comes with pads.
std::string autoPadOf(Call& call, const Slidings& slidings);

// With auto_pad, and counted.
Slidings fittedSlidings(Call& call, const Array& x, const Shape& kernel, Sliding::Fit how);

}  // namespace partita::onnx_import

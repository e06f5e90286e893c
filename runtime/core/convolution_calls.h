#pragma once

// Convolutions and pools. Like the rest of a step, they only queue work. No window is stored.

#include "base/layout/dtype.h"
#include "base/program/windows.h"

namespace partita::runtime {

// All arrays are dense, and sums are in f32. Any of the four counts may be 0.
//   The input is  [batch, windows.inputs(), groups, channels],
//   the output    [batch, windows.outputs(), groups, filters],
//   the weight    [groups, filters, channels, windows.taps()].
struct Convolution {
  // The operands are (input, weight), (output, weight) and (input, output).
  enum class Gives { Output, Input, Weight };

  Gives gives = Gives::Output;
  DType type = DType::F32;
  int64_t batch = 1, groups = 1, channels = 1, filters = 1;
  Windows windows;
  bool weightChannelsLast = false;  // The taps follow the filters.
  bool isWide = false;              // The result is f32.
  bool accumulates = false;         // It adds to what the result holds, which is then f32.

  DType outType() const { return isWide ? DType::F32 : type; }
  bool operator==(const Convolution&) const = default;
};

// Dense [outer, a space, inner] arrays. Either count may be 0. ir/dialect/convolution_ops.td says
// what the kinds mean.
struct Pool {
  enum class Kind { Max, ArgMax, Sum, Spread, MaxSpread };

  Kind kind = Kind::Max;
  DType type = DType::F32;  // Of all arrays, but for ArgMax's result.
  int64_t outer = 1, inner = 1;
  Windows windows;
  bool isAdaptive = false;
  float scale = 1;
};

class ConvolutionCalls {
 public:
  virtual ~ConvolutionCalls() = default;

  virtual void convolve(const Convolution& problem, const void* a, const void* b, void* out) = 0;
  // Only MaxSpread has `compared`.
  virtual void pool(const Pool& problem, const void* in, const void* compared, void* out) = 0;
};

}  // namespace partita::runtime

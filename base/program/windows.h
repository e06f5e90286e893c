#pragma once

// Windows that slide over an input, as convolutions and pools have them.

#include <cstdint>

namespace partita {

constexpr int kWindowAxes = 3;

// Tap t of window o is the input's element o * stride + t * dilation - pad, if there is one.
struct WindowAxis {
  int64_t input = 1, output = 1, taps = 1, stride = 1, dilation = 1, pad = 0;

  // What would have to follow the input for the last window to lie within. It may be negative.
  constexpr int64_t padAfter() const {
    return (output - 1) * stride + (taps - 1) * dilation + 1 - pad - input;
  }
  bool operator==(const WindowAxis&) const = default;
};

// Outermost first. Windows of fewer dimensions leave the first axes as they start.
struct Windows {
  WindowAxis axes[kWindowAxes];

  constexpr int64_t inputs() const { return axes[0].input * axes[1].input * axes[2].input; }
  constexpr int64_t outputs() const { return axes[0].output * axes[1].output * axes[2].output; }
  constexpr int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
  bool operator==(const Windows&) const = default;
};

}  // namespace partita

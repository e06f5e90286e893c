#pragma once

// What the meanings of convolutions and pools share.

#include "ir/dialect/windows.h"
#include "ir/ops/support.h"

namespace partita::ir {

// A place in each of the three flattened spaces.
struct Tap {
  int64_t input = 0, output = 0, tap = 0;
};

// All taps that lie within the input. Those of one window come in row-major order.
inline std::vector<Tap> tapsOf(const Windows& windows, bool isAdaptive = false) {
  std::vector<Tap> taps(1);
  for (const WindowAxis& axis : windows.axes) {
    std::vector<Tap> longer;
    for (const Tap& outer : taps) {
      for (int64_t o = 0; o < axis.output; ++o) {
        const int64_t first =
            isAdaptive ? o * axis.input / axis.output : o * axis.stride - axis.pad;
        const int64_t count =
            isAdaptive ? ((o + 1) * axis.input + axis.output - 1) / axis.output - first : axis.taps;
        for (int64_t t = 0; t < count; ++t) {
          const int64_t i = first + t * (isAdaptive ? 1 : axis.dilation);
          if (i < 0 || i >= axis.input) continue;
          longer.push_back({outer.input * axis.input + i, outer.output * axis.output + o,
                            outer.tap * axis.taps + t});
        }
      }
    }
    taps = std::move(longer);
  }
  return taps;
}

inline std::string expectSpace(const FactorRule& rule, const Factors& space, int64_t size,
                               const char* attribute) {
  if (rule.sizeOf(space) == size) return "";
  return concat("`", attribute, "` counts ", size, " elements, but its factors '", toLetters(space),
                "' count ", rule.sizeOf(space));
}

}  // namespace partita::ir

#pragma once

// What the probe program times, and reports to `partita calibrate` as one line of JSON.

#include <cstdint>
#include <string_view>
#include <vector>

#include "nlohmann/json.hpp"

namespace partita::calibration {

constexpr std::string_view kReportPrefix = "partita-measurements ";

// The shape of the attention that is timed. It is causal.
constexpr int64_t kAttentionHeads = 16, kAttentionWidth = 128;

// One call on the slowest rank, while all ranks make it. Both are 0 if it cannot be made.
struct Timing {
  int64_t size = 0;
  double seconds = 0;
};

// Sizes are the bytes of one rank's result.
struct LevelTimings {
  int64_t members = 0;
  Timing smallGather, smallSum, largeGather, largeSum;
};

struct Measurements {
  Timing smallCopy, largeCopy;                   // By bytes.
  Timing smallProduct, f32Product, halfProduct;  // By the side of the square matrices.
  Timing attention;                              // By the length of the sequence.
  // Within a host, then among one rank of each host. A level of one rank is left out.
  std::vector<LevelTimings> levels;
  int64_t ranksOnHost = 1;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Timing, size, seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LevelTimings, members, smallGather, smallSum, largeGather,
                                   largeSum)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Measurements, smallCopy, largeCopy, smallProduct, f32Product,
                                   halfProduct, attention, levels, ranksOnHost)

}  // namespace partita::calibration

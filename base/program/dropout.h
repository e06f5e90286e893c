#pragma once

// What the compiler and the runtime agree on about dropout. An element's draw is the 31-bit hash of
// a key and its index, and it is dropped if that is below a threshold.

#include <cmath>
#include <cstdint>

namespace partita {

// hash(key, index + n) is hash(key + index * kHashStep, n), in wrapping arithmetic. So attention's
// kernels need only one such seed for each row, and then hash it with the keys' positions.
constexpr auto kHashStep = static_cast<int64_t>(0x9e3779b97f4a7c15U);
// A row with this seed drops nothing, as when a step evaluates.
constexpr int64_t kIdleSeed = INT64_MAX;

inline uint32_t dropoutThreshold(double rate) {
  return static_cast<uint32_t>(std::llround(std::ldexp(rate, 31)));
}
// Of the elements that are kept.
inline float dropoutGain(double rate) { return static_cast<float>(1 / (1 - rate)); }

}  // namespace partita

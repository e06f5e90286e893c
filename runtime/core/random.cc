#include "runtime/core/random.h"

#include <cmath>
#include <numbers>

namespace partita::runtime {
namespace {

constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

// The output function of SplitMix64.
uint64_t mix(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

}  // namespace

RandomStream::RandomStream(uint64_t seed, std::string_view name) : key_(mix(seed + kGoldenRatio)) {
  for (char letter : name) key_ = mix(key_ + kGoldenRatio + static_cast<unsigned char>(letter));
}

uint64_t RandomStream::bitsAt(int64_t index) const { return mix(key_ + index * kGoldenRatio); }

// Box-Muller: elements 2i and 2i + 1 are the coordinates of one point.
void RandomStream::drawNormal(int64_t first, int64_t count, float deviation, float* values) const {
  for (int64_t at = -(first % 2); at < count; at += 2) {
    const uint64_t bits = bitsAt((first + at) / 2);
    const float uniform = static_cast<float>(static_cast<int32_t>(bits >> 40) + 1) * 0x1p-24F;
    const float radius = deviation * std::sqrt(-2 * std::log(uniform));
    // Sine and cosine are fastest within an eighth of a turn; three more bits pick the octant.
    const float angle = static_cast<float>(static_cast<int32_t>(bits >> 8 & 0xffffff)) * 0x1p-26F *
                        std::numbers::pi_v<float>;
    const float point[] = {std::cos(angle), std::sin(angle)};
    constexpr float kSigns[] = {1, -1};
    if (at >= 0) values[at] = radius * point[bits & 1] * kSigns[bits >> 1 & 1];
    if (at + 1 < count) values[at + 1] = radius * point[~bits & 1] * kSigns[bits >> 2 & 1];
  }
}

void RandomStream::drawUniform(int64_t first, int64_t count, float deviation, float* values) const {
  const float bound = deviation * std::numbers::sqrt3_v<float>;
  for (int64_t at = 0; at < count; ++at) {
    const auto steps = static_cast<float>(static_cast<int32_t>(bitsAt(first + at) >> 41));
    values[at] = bound * ((steps + 0.5F) * 0x1p-22F - 1);
  }
}

int64_t randomKeyOf(uint64_t seed, int64_t step) {
  return static_cast<int64_t>(RandomStream(seed, "dropout").bitsAt(step));
}

}  // namespace partita::runtime

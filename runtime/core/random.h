#pragma once

#include <cstdint>
#include <string_view>

namespace partita::runtime {

// Numbers that depend only on a seed, a name and an index, so any rank can draw any slice.
class RandomStream {
 public:
  RandomStream(uint64_t seed, std::string_view name);

  uint64_t bitsAt(int64_t index) const;
  void drawNormal(int64_t first, int64_t count, float deviation, float* values) const;
  void drawUniform(int64_t first, int64_t count, float deviation, float* values) const;

 private:
  uint64_t key_;
};

// What a training step's dropout draws from.
int64_t randomKeyOf(uint64_t seed, int64_t step);

}  // namespace partita::runtime

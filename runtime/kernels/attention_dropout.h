#pragma once

// Which of attention's weights are dropped. ir/ops/row_dropout.cc draws the same.

#include "runtime/kernels/attention_indexing.h"

namespace partita::kernels {

// One query's draws. It has no constructor, so that it can lie in shared memory.
struct RowDropout {
  static constexpr uint32_t kKeyStep = 0x9e3779b9U;

  uint32_t start, threshold;
  float gain;

  // What the key's weight is multiplied by.
  PARTITA_INLINE float factorOf(int64_t key) const {
    uint32_t bits = start + static_cast<uint32_t>(key) * kKeyStep;
    bits = (bits ^ (bits >> 16)) * 0x21f0aaadU;
    bits = (bits ^ (bits >> 15)) * 0x735a2d97U;
    return bits < threshold ? 0.0F : gain;
  }
  PARTITA_INLINE bool drops() const { return threshold != 0; }
};

class HeadDropout {
 public:
  // `head` runs over [batch, heads, groups].
  PARTITA_INLINE HeadDropout(const runtime::Attention& problem, int64_t head)
      : problem_(problem), seeds_(problem.seeds.values) {
    if (seeds_) seeds_ += headOffset(problem, problem.seeds.strides, head);
  }

  // The query may be past the end.
  PARTITA_INLINE RowDropout of(int64_t query) const {
    const bool hasSeed = seeds_ && query < problem_.queries;
    const int32_t seed = hasSeed ? seeds_[query * problem_.seeds.strides.position] : -1;
    if (seed < 0) return {0, 0, 1};
    // A rate just below 1 may have been rounded up.
    const float rate = minimum(problem_.dropout, 0x1.fffffep-1F);
    const auto firstKey = static_cast<uint32_t>(problem_.firstKey);
    return {static_cast<uint32_t>(seed) + firstKey * RowDropout::kKeyStep,
            static_cast<uint32_t>(rate * 0x1p32F), 1 / (1 - rate)};
  }

 private:
  const runtime::Attention& problem_;
  const int32_t* seeds_;
};

}  // namespace partita::kernels

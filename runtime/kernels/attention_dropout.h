#pragma once

// Which of attention's weights are dropped.

#include "base/program/dropout.h"
#include "runtime/kernels/attention_indexing.h"

namespace partita::kernels {

// One query's draws. It has no constructor, so that it can lie in shared memory.
struct RowDropout {
  int64_t seed;
  uint32_t threshold;
  float gain;

  // What the key's weight is multiplied by.
  PARTITA_INLINE float factorOf(int64_t key) const {
    return static_cast<uint32_t>(hashed(seed, key)) < threshold ? 0.0F : gain;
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
    if (!seeds_ || query >= problem_.queries) return {0, 0, 1};
    const int64_t seed = seeds_[query * problem_.seeds.strides.position];
    if (seed == kIdleSeed) return {0, 0, 1};
    const uint64_t skipped =
        static_cast<uint64_t>(problem_.firstKey) * static_cast<uint64_t>(kHashStep);
    return {static_cast<int64_t>(static_cast<uint64_t>(seed) + skipped), problem_.dropBelow,
            problem_.keptGain};
  }

 private:
  const runtime::Attention& problem_;
  const int64_t* seeds_;
};

}  // namespace partita::kernels

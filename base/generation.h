#pragma once

// What the compiler and the runtime agree on about a generation step.

#include <cstdint>
#include <optional>

namespace partita {

// The compiler fills in what is left out.
struct GenerationJob {
  std::optional<int64_t> maxBatchTokens, maxSequences, maxContext, cacheTokens;

  bool operator==(const GenerationJob&) const = default;
};

}  // namespace partita

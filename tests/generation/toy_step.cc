#include "backend/runtime/step.h"
#include "tests/generation/toy_model.h"

namespace partita::runtime {

void runStep(Step& step) {
  const BatchLayout layout = toy::limits().batchLayout();
  const auto* words = reinterpret_cast<const int32_t*>(step.activations());
  auto* logits = reinterpret_cast<float*>(step.activations() + toy::kLogitsOffset);
  auto* cache = reinterpret_cast<int32_t*>(step.activations() + toy::kCacheOffset);
  const std::span sequences(reinterpret_cast<const BatchSequence*>(words + layout.sequences),
                            step.extents().sequences);
  const auto slot = [&](const BatchSequence& sequence, int64_t position) -> int32_t& {
    const int64_t page = words[layout.pages + sequence.firstPage + position / kPageTokens];
    return cache[page * kPageTokens + position % kPageTokens];
  };
  for (int64_t token = 0; token < step.extents().tokens; ++token) {
    slot(sequences[words[layout.tokenSequences + token]], words[layout.positions + token]) =
        words[layout.tokenIds + token];
  }
  for (int64_t row = 0; row < std::ssize(sequences); ++row) {
    toy::Tokens context(words[layout.positions + words[layout.lastTokens + row]] + 1);
    for (int64_t at = 0; at < std::ssize(context); ++at) context[at] = slot(sequences[row], at);
    std::ranges::copy(toy::logitsAfter(context), logits + row * toy::kLogitsPitch);
  }
}

}  // namespace partita::runtime

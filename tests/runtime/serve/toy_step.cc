#include "tests/runtime/serve/toy_model.h"

namespace partita {

void toy::runWindowedStep(runtime::Step& step, int64_t window) {
  const BatchLayout layout = limits().batchLayout();
  const auto* words = reinterpret_cast<const int32_t*>(step.activations());
  auto* logits = reinterpret_cast<float*>(step.activations() + kLogitsOffset);
  auto* cache = reinterpret_cast<int32_t*>(step.activations() + kCacheOffset);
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
    const int64_t end = words[layout.positions + words[layout.lastTokens + row]] + 1;
    Tokens context;
    for (int64_t at = std::max<int64_t>(end - window, 0); at < end; ++at) {
      context.push_back(slot(sequences[row], at));
    }
    std::ranges::copy(logitsAfter(context), logits + row * kLogitsPitch);
  }
}

void runtime::runStep(Step& step) { toy::runWindowedStep(step, toy::kContext); }

}  // namespace partita

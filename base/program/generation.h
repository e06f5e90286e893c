#pragma once

// What the compiler and the runtime agree on about a generation step.

#include <cstdint>
#include <optional>
#include <vector>

#include "base/layout/dtype.h"
#include "base/program/ragged.h"

namespace partita {

// The words of each sequence that the step does not read: they are the sampler's.
constexpr int64_t kSamplingWords = 8;

// A step's input is one array of int32 words, the same on every rank. These are where its sections
// start, in words; each is aligned to 16 bytes. Tokens lie sequence after sequence.
struct BatchLayout {
  int64_t totals = 0;          // The real [tokens, sequences].
  int64_t tokenIds = 0;        // One a token.
  int64_t positions = 0;       // One a token: how many of its sequence come before it.
  int64_t tokenSequences = 0;  // One a token: its sequence's place in the batch.
  int64_t lastTokens = 0;      // One a sequence: the token whose logits it gets.
  int64_t sequences = 0;       // One BatchSequence a sequence.
  int64_t sampling = 0;        // kSamplingWords a sequence.
  int64_t pages = 0;           // The page lists, end to end. Last, so that a copy can stop short.
  int64_t words = 0;

  static constexpr BatchLayout of(int64_t maxTokens, int64_t maxSequences, int64_t maxContext) {
    BatchLayout layout;
    const auto take = [&](int64_t count) {
      const int64_t first = layout.words;
      layout.words += (count + 3) / 4 * 4;
      return first;
    };
    layout.totals = take(2);
    layout.tokenIds = take(maxTokens);
    layout.positions = take(maxTokens);
    layout.tokenSequences = take(maxTokens);
    layout.lastTokens = take(maxSequences);
    layout.sequences = take(maxSequences * kSequenceWords);
    layout.sampling = take(maxSequences * kSamplingWords);
    layout.pages = take(maxSequences * pagesFor(maxContext));
    return layout;
  }
};

// What a manifest says about a generation step. Offsets are in bytes, into the activations.
struct ProgramGeneration {
  int64_t maxBatchTokens = 1, maxSequences = 1;
  int64_t maxContext = 1;  // The most tokens of one sequence that steps may be given.
  int64_t cachePages = 1;  // They may hold less than one context.
  // Not 0 if every layer's window is at most this. A step then reads no position below
  // seen + 1 - window, and a page that holds only such may be listed under any number.
  int64_t window = 0;
  int64_t vocabulary = 1;
  std::vector<int64_t> stopIds;  // From the model's configs.

  int64_t batchOffset = 0;
  // Every rank gets all the logits: row i, `logitsPitch` elements after row i - 1, is sequence i's.
  int64_t logitsOffset = 0, logitsPitch = 0;
  DType logitsType = DType::F32;

  BatchLayout batchLayout() const {
    return BatchLayout::of(maxBatchTokens, maxSequences, maxContext);
  }
};

}  // namespace partita

#pragma once

// The part of a ragged batch that generated code reads. It includes little, as step.h does.

#include <cstdint>

namespace partita {

// The cache is cut into pages of this many tokens. A page's number means the same in every layer.
constexpr int64_t kPageTokens = 16;

constexpr int64_t pagesFor(int64_t tokens) { return (tokens + kPageTokens - 1) / kPageTokens; }

// A sequence's share of a step. Its token at position p is cached in page
// pages[firstPage + p / kPageTokens], which must be listed for every p below seen + length.
struct BatchSequence {
  int32_t start = 0;      // Its first token in the batch.
  int32_t length = 0;     // 0 only for padding, which follows all real sequences.
  int32_t seen = 0;       // Its tokens that earlier steps have cached.
  int32_t firstPage = 0;  // Where its page list starts among the batch's.
};

constexpr int64_t kSequenceWords = sizeof(BatchSequence) / sizeof(int32_t);

// The extents that a step runs at; they alone decide what it queues. They may be above the batch's
// real counts, up to the limits, if the entries between are zeros.
struct BatchExtents {
  int64_t tokens = 0, sequences = 0;
  bool hasPrompts = true;  // If false, no sequence has more than one token.
};

}  // namespace partita

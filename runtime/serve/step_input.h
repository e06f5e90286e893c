#pragma once

#include <cstdint>
#include <span>

#include "base/program/generation.h"
#include "partita/ragged_batch.h"
#include "runtime/core/sampling.h"

namespace partita::runtime {

// The sizes that a step with few shapes runs at: each is at most half as much again as the one
// before from 32, and a quarter from 128.
int64_t bucketOf(int64_t count, int64_t limit);

// A ragged batch and the tables that follow from it, in the one block that a step reads.
class StepInput {
 public:
  // `words` has the layout's size and is aligned to 16 bytes.
  StepInput(const ProgramGeneration& limits, int32_t* words);

  const v1::RaggedBatch& batch() const { return batch_; }
  void clear();
  // `pages` are all the sequence's, with room for the new tokens.
  void insert(int64_t id, std::span<const int32_t> tokens, int64_t seen,
              std::span<const int32_t> pages, const Draw& draw);
  // Pads the batch to the extents that it returns.
  BatchExtents finalize(bool roundsUp);
  // The step reads nothing past these.
  std::span<const std::byte> usedBytes() const;

 private:
  template <class T>
  std::span<T> section(int64_t firstWord, int64_t count) const {
    return {reinterpret_cast<T*>(words_ + firstWord), static_cast<size_t>(count)};
  }

  BatchLayout layout_;
  int32_t* words_;
  v1::RaggedBatch::Storage storage_;
  std::span<int32_t> positions_, lastTokens_, pages_;
  std::span<Draw> draws_;
  v1::RaggedBatch batch_;
  int32_t pageCount_ = 0;
};

}  // namespace partita::runtime

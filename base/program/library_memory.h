#pragma once

// What the libraries take of a GPU's memory. Plans count it, and the runtime leaves it free.

#include <cstdint>

#include "base/layout/shape.h"

namespace partita {

// An estimate: 1.6 GB has been reported for a job's first communicator. A further one is taken to
// have buffers for 24 channels, each way.
constexpr int64_t ncclBufferBytes(int64_t communicators) {
  return communicators == 0 ? 0 : (communicators + 2) * (int64_t{512} << 20);
}

// `heads` counts the query heads of all sequences.
struct AttentionSizes {
  int64_t heads = 0, queries = 0, keys = 0, keyWidth = 0, valueWidth = 0;
};

// cuDNN sums the queries' gradient in f32, and gives each query head its own gradients of the keys
// and values. To add in a fixed order it also stores the scores' gradient.
constexpr int64_t attentionGradientWorkspaceBytes(const AttentionSizes& sizes,
                                                  bool isDeterministic) {
  const auto [heads, queries, keys, keyWidth, valueWidth] = sizes;
  return heads * (4 * queries * (keyWidth + 1) + 2 * keys * (keyWidth + valueWidth) +
                  (isDeterministic ? 2 * queries * keys : 0));
}

// Convolutions and pools share a workspace, which doubles until it has this size. The smaller ones
// are kept, as captured steps may use them.
constexpr int64_t kLargestConvolutionWorkspace = int64_t{256} << 20;
constexpr int64_t kConvolutionWorkspaceBytes = 2 * kLargestConvolutionWorkspace;

// A product of many rows widens its narrow weights into this, a part at a time.
constexpr int64_t kWideningSpaceBytes = int64_t{64} << 20;

// The runtime sorts a table's lookups, and adds them up in chunks of this many.
constexpr int kScatterChunk = 32;

// Two 64-bit keys for each lookup, and a row of f32 sums for each chunk.
constexpr int64_t scatterKeyBytes(int64_t lookups) { return 16 * lookups; }
constexpr int64_t scatterWorkspaceBytes(int64_t lookups, int64_t width) {
  return scatterKeyBytes(lookups) + 4 * ceilDiv(lookups, kScatterChunk) * width;
}

}  // namespace partita

#pragma once

// Paged attention as generated code calls it on either target, and where its rows lie.

#include "base/program/ragged.h"
#include "runtime/kernels/attention_cap.h"

namespace partita::kernels {

// If heads are a multiple of this wide, every row starts at a multiple of it.
constexpr int kPagedVector = 8;

// Rows that are dense along a head's width. Strides count elements.
template <class T>
struct TokenRows {
  const T* first = nullptr;
  int64_t token = 0, head = 0, group = 0;
};

// Each token attends to the last `window` positions of its sequence, its own included, and its key
// and value go into the caches. The result of a token that is in no sequence is left as it was.
// If the values are the keys, the two caches may be one.
template <class T>
struct PagedAttention {
  BatchExtents extents;
  int64_t heads = 1, groups = 1;  // Either may be 0.
  int64_t longest = 1;            // No sequence has more positions.
  int window = 1;
  float scale = 1;
  float softCap = 0;  // As in runtime::Attention.
  TokenRows<T> query, key, value;
  T *keyCache = nullptr, *valueCache = nullptr;  // [page, head, kPageTokens, width]
  const int32_t *sequences = nullptr, *pages = nullptr;
  bool hasInputTables = false;  // If so, no kernel writes those two.
  const T* sinks = nullptr;     // [head, group], or null: a score with no value in each softmax.
  T* out = nullptr;             // [token, head, group, width]

  PARTITA_INLINE BatchSequence sequence(int64_t index) const {
    const int32_t* words = sequences + index * kSequenceWords;
    return {words[0], words[1], words[2], words[3]};
  }
  PARTITA_INLINE int firstVisible(int position) const { return maximum(position + 1 - window, 0); }
};

// One head of one sequence. Its rows are its queries: each new token's groups in turn.
template <class T, int kWidth>
struct PagedHead {
  const PagedAttention<T>& problem;
  BatchSequence sequence;
  int64_t head = 0;

  PARTITA_INLINE int groups() const { return static_cast<int>(problem.groups); }
  PARTITA_INLINE int rows() const { return sequence.length * groups(); }
  PARTITA_INLINE int positionOf(int row) const { return sequence.seen + row / groups(); }
  PARTITA_INLINE const T* query(int row) const {
    return fresh(problem.query, positionOf(row)) + row % groups() * problem.query.group;
  }
  PARTITA_INLINE T* out(int row) const {
    const int64_t token = sequence.start + row / groups();
    return problem.out + ((token * problem.heads + head) * groups() + row % groups()) * kWidth;
  }
  PARTITA_INLINE float sink(int row) const {
    if (!problem.sinks) return -INFINITY;
    return static_cast<float>(problem.sinks[head * groups() + row % groups()]);
  }

  // Where the sequence's `page`th page starts in either cache.
  PARTITA_INLINE int64_t pageOffset(int page) const {
    const int64_t number = problem.pages[sequence.firstPage + page];
    return (number * problem.heads + head) * kPageTokens * kWidth;
  }
  PARTITA_INLINE int64_t cacheOffset(int position) const {
    return pageOffset(position / kPage) + int64_t{position % kPage} * kWidth;
  }
  // Of a position that this step brings.
  PARTITA_INLINE const T* fresh(const TokenRows<T>& rows, int position) const {
    return rows.first + (sequence.start + position - sequence.seen) * rows.token + head * rows.head;
  }

  static constexpr int kPage = kPageTokens;
};

// A decoding block has this many rows, and splitting the keys aims at this many blocks.
constexpr int kDecodeRows = 16;
constexpr int kDecodeBlocks = 512;

// Whether a decoding block has kPagedMakerThreads, and so can make its own queries and keys.
constexpr int kPagedMakerThreads = 128;
constexpr bool decodesWithMakers(int64_t width) {
  return width % kPagedVector == 0 && (width <= 128 || (width > 192 && width <= 256));
}

// Room for the partial results of those: a row's sums, its largest score and its total weight.
constexpr int64_t pagedScratchFloats(int64_t width) {
  return (width + 2) * kDecodeBlocks * kDecodeRows;
}

}  // namespace partita::kernels

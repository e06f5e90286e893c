#pragma once

// Paged attention on the CPU. A block of rows walks the pages with an online softmax, so a page is
// read once for them all. A row's arithmetic is the same in any batch, however its prompt is cut.

#include <cstring>

#include "runtime/kernels/cpu_threads.h"
#include "runtime/kernels/paged_problem.h"

namespace partita::kernels {

template <int kWidth>
struct PagedRow {
  float query[kWidth], sums[kWidth];
  float largest, total;

  // Takes in the keys and values [begin, end) of a page.
  void absorb(const float* keys, const float* values, int begin, int end, float cap) {
    float scores[kPageTokens];
    for (float& score : scores) score = -INFINITY;
    float newLargest = largest;
    for (int key = begin; key < end; ++key) {
      float score = 0;
#pragma omp simd reduction(+ : score)
      for (int at = 0; at < kWidth; ++at) score += query[at] * keys[key * kWidth + at];
      scores[key] = cap == 0 ? score : softCapped(score, cap);
      newLargest = maximum(newLargest, scores[key]);
    }
    for (float& score : scores) score = fastExp(score - newLargest);
    const float decay = newLargest == largest ? 1 : fastExp(largest - newLargest);
    largest = newLargest;
    total *= decay;
    float kept[kWidth];
    for (int at = 0; at < kWidth; ++at) kept[at] = sums[at] * decay;
    for (int key = begin; key < end; ++key) {
      total += scores[key];
#pragma omp simd
      for (int at = 0; at < kWidth; ++at) kept[at] += scores[key] * values[key * kWidth + at];
    }
    std::memcpy(sums, kept, sizeof(sums));
  }
};

// A page as floats: where it lies if it is, and otherwise in `widened`.
template <int kWidth, class T>
const float* pageAsFloats(const T* page, float* widened) {
  if constexpr (std::is_same_v<T, float>) {
    return page;
  } else {
    for (int at = 0; at < kPageTokens * kWidth; ++at) widened[at] = static_cast<float>(page[at]);
    return widened;
  }
}

template <class T, int kWidth, int kMostRows>
void attendRows(const PagedHead<T, kWidth>& head, int firstRow) {
  constexpr int kPage = kPageTokens;
  const PagedAttention<T>& problem = head.problem;
  const int count = minimum(kMostRows, head.rows() - firstRow);
  PagedRow<kWidth> rows[kMostRows];
  for (int row = 0; row < count; ++row) {
    rows[row] = {.largest = -INFINITY};
    const T* query = head.query(firstRow + row);
    for (int at = 0; at < kWidth; ++at) {
      rows[row].query[at] = static_cast<float>(query[at]) * problem.scale;
    }
  }
  const int lastPage = head.positionOf(firstRow + count - 1) / kPage;
  for (int page = problem.firstVisible(head.positionOf(firstRow)) / kPage; page <= lastPage;
       ++page) {
    float widened[2][kPage * kWidth];
    const int64_t offset = head.pageOffset(page);
    const float* keys = pageAsFloats<kWidth>(problem.keyCache + offset, widened[0]);
    const float* values = problem.valueCache == problem.keyCache
                              ? keys
                              : pageAsFloats<kWidth>(problem.valueCache + offset, widened[1]);
    for (int row = 0; row < count; ++row) {
      const int position = head.positionOf(firstRow + row);
      const int begin = maximum(problem.firstVisible(position) - page * kPage, 0);
      const int end = minimum(position + 1 - page * kPage, kPage);
      if (begin < end) rows[row].absorb(keys, values, begin, end, problem.softCap);
    }
  }
  for (int row = 0; row < count; ++row) {
    T* out = head.out(firstRow + row);
    const float total = rows[row].total + fastExp(head.sink(firstRow + row) - rows[row].largest);
    for (int at = 0; at < kWidth; ++at) out[at] = T(rows[row].sums[at] / total);
  }
}

template <class T, int kWidth>
__attribute__((noinline)) void attendPaged(const PagedAttention<T>& problem) {
  constexpr int kRowsInBlock = 32;
  const int64_t sequences = problem.extents.sequences;
  int64_t pairs = 0;
  for (int64_t index = 0; index < sequences; ++index) {
    const BatchSequence sequence = problem.sequence(index);
    pairs += int64_t{sequence.length} * (sequence.seen + sequence.length);
  }
  // Heads are outermost, since sequences differ in their work.
  const auto attendHeads = [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const BatchSequence sequence = problem.sequence(item % sequences);
      const PagedHead<T, kWidth> head{problem, sequence, item / sequences};
      for (int position = sequence.seen; position < sequence.seen + sequence.length; ++position) {
        const int64_t offset = head.cacheOffset(position);
        constexpr size_t kBytes = sizeof(T) * kWidth;
        std::memcpy(problem.keyCache + offset, head.fresh(problem.key, position), kBytes);
        std::memcpy(problem.valueCache + offset, head.fresh(problem.value, position), kBytes);
      }
      for (int row = 0; row < head.rows(); row += kRowsInBlock) {
        attendRows<T, kWidth, kRowsInBlock>(head, row);
      }
    }
  };
  if (sequences > 0)
    inParallel(problem.heads * sequences, 2 * kWidth * pairs / sequences, attendHeads);
}

}  // namespace partita::kernels
